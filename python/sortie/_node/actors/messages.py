"""The messages between an actor and its callers.

A caller numbers its calls from 0, and keeps each call until it has the reply. The actor keeps each
reply until the caller has acknowledged it. On a new connection both send again what they have kept,
and the actor passes over the calls that it has run. So no call is lost, and none runs twice.
"""

from __future__ import annotations

import collections
import os
import socket
import threading
from typing import Any, Callable, NamedTuple, Sequence, Tuple

from .. import large
from ..channel import Channel, header

# From a caller.
HELLO = 0  # the number is that of its first unanswered call; the data is a `Hello`
CALL = 1  # the data is a pickle of the method's name, args and kwargs, and of the call's `Origins`
CALL_WITH_INPUTS = 2  # the data is a pickle of a call's data, and of the pickles of its futures
ACK = 3  # the caller has all replies before that number
# From the script, each on a connection of its own. The data is the actor's token.
PROGRESS = 4  # asks for the actor's `Progress`
STOP = 5
# From the actor. A reply has the number of its call.
VALUE = 8
RAISED = 9  # the data is a pickle of an errors.Raised
PRINTED = 16  # added to a reply whose data is a pickle of stdout, stderr and the usual data
REFUSED = 10  # the data is the reason why the actor takes nothing from this caller
WAITING = 11  # only to other actors; the data is a pickle of `Waits`

#: The job, the index and the attempt of the tasks that would make a call again if they ran again:
#: those that have submitted the caller's task, and then that task itself.
Origins = Tuple[Tuple[int, int, int], ...]
#: An id and a description of what an actor waits for, then the same for the actor that it waits
#: for, and so on.
Waits = Tuple[Tuple[bytes, str], ...]
#: The kind, the data and the buffers of a call or a reply, none of which can change any more.
Body = Tuple[int, bytes, Sequence[bytes]]

#: A caller acknowledges its replies at the latest after this many bytes.
ACK_BYTES = 64 << 10
# Counts for what a message takes in memory beside its content.
_OVERHEAD_BYTES = 256
_AT_ONCE = socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL


# These two are pickled as plain tuples, because this package has another name in a runner.
class Hello(NamedTuple):
    token: bytes
    caller: bytes
    earlier_connections: int
    #: The caller's `deadline`, if it is an actor itself.
    deadline: float | None


class Progress(NamedTuple):
    """Describes the calls that an actor's methods have made."""

    made: int
    has_unanswered: bool
    unseen_failure: str


def start_thread(target: Callable[[], None]) -> None:
    threading.Thread(target=target, name="sortie-actor", daemon=True).start()


def deadline() -> float:
    """Returns when this process will be ended, in seconds since 1970."""
    return float(os.environ.get("SORTIE_DEADLINE", "inf"))


def body_of(kind: int, pieces: list[large.Piece], buffers: list[large.Piece], what: str) -> Body:
    """Copies a pickle, whose pieces are the memory of objects that may change later."""
    size = sum(map(len, pieces)) + sum(map(len, buffers))
    large.check_size(size, what, "write it to a file, and pass the path")
    return kind, b"".join(pieces), list(map(bytes, buffers))


def size_of(data: bytes, buffers: Sequence[Any]) -> int:
    return _OVERHEAD_BYTES + len(data) + (sum(map(len, buffers)) if buffers else 0)


class Sender:
    """Sends on a channel without ever blocking. What does not fit is sent by a thread.

    So an actor is never held up by one slow caller, nor is a caller's reading by its own writing.
    Errors are left for the channel's reader to find.
    """

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self._backlog: collections.deque[bytes] = collections.deque()
        self._lock = threading.Lock()

    def send(
        self, kind: int, number: int, data: bytes = b"", buffers: Sequence[bytes] = ()
    ) -> None:
        start = header(kind, number, data, buffers)
        is_small = not buffers and len(data) <= large.INLINE_BYTES
        pieces = [start + data] if is_small else [start, data, *buffers]
        with self._lock:
            try:
                if self._backlog:
                    self._backlog += pieces
                    return
                pieces[0] = pieces[0][self._send_at_once(pieces[0]) :]
                if pieces[0] or not is_small:
                    self._backlog += pieces
                    start_thread(self._write)
            except BaseException:  # after Ctrl-C, a message may have been sent in part
                self.channel.close()
                raise

    def _send_at_once(self, data: bytes) -> int:
        try:
            return self.channel.socket.send(data, _AT_ONCE)
        except BlockingIOError:
            return 0
        except OSError:
            return len(data)

    def _write(self) -> None:
        while True:
            try:
                self.channel.socket.sendall(self._backlog[0], socket.MSG_NOSIGNAL)
            except OSError:
                with self._lock:
                    self._backlog.clear()
                return
            with self._lock:
                self._backlog.popleft()
                if not self._backlog:
                    return
