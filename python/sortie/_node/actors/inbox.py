"""Takes the messages of an actor's callers, and lets each call run exactly once."""

from __future__ import annotations

import collections
import contextlib
import pickle
import queue
import threading
from typing import Any, Callable, Dict, Sequence, Tuple

from .. import sockets
from ..channel import Channel, Message
from ..pickling import PROTOCOL
from . import messages
from .messages import Body, Sender, size_of

# No further message is read while calls of this size wait for their turn.
_MOST_QUEUED_BYTES = 256 << 20
# A caller's calls are passed over while it has not acknowledged replies of this size.
_MOST_KEPT_BYTES = 64 << 20

#: For each caller, its count of connections, the number of its next call, and its kept replies.
Saved = Dict[bytes, Tuple[int, int, Sequence[Body]]]


class _Caller:
    """What the actor knows of a caller."""

    def __init__(self, id: bytes, connections: int, next: int, replies: Sequence[Body]) -> None:
        self.id = id
        self.connections = connections
        #: The number of its next call to run.
        self.next = next
        #: The replies to the calls just before that, which it has not acknowledged.
        self.replies = collections.deque(replies)
        self.kept_bytes = sum(size_of(data, buffers) for _, data, buffers in replies)
        self.calls: collections.deque[Message] = collections.deque()
        self.sender: Sender | None = None
        #: When it will be ended, if it is an actor.
        self.deadline: float | None = None
        self.has_turn = False

    def acknowledge(self, number: int) -> None:
        while len(self.replies) > self.next - number:
            _, data, buffers = self.replies.popleft()
            self.kept_bytes -= size_of(data, buffers)


class Inbox:
    """A thread reads each connection. All else happens on the thread that calls `work`.

    Callers take turns, so one caller's long queue does not hold up the others.
    """

    def __init__(
        self,
        token: bytes,
        saved: Saved,
        run: Callable[[int, bytes, Sequence[bytearray]], Body],
        obey: Callable[[int, Sender], None],
    ) -> None:
        """`run` runs a call, and `obey` gets the script's PROGRESS and STOP."""
        #: Once this is set, only the calls of other actors run.
        self.only_actors = False
        self._token = token
        self._run = run
        self._obey = obey
        #: The callers that have no connection.
        self._away = saved
        self._by_id: dict[bytes, _Caller] = {}
        self._by_sender: dict[Sender, _Caller] = {}
        self._turns: collections.deque[_Caller] = collections.deque()
        #: A message of None says that the connection has ended, and an entry of None only wakes.
        self._events: queue.SimpleQueue[tuple[Sender, Message | None] | None] = queue.SimpleQueue()
        #: The connections of other actors, which are known here even while a method runs.
        self._actors: set[Sender] = set()
        self._queued_bytes = 0
        self._counting = threading.Lock()
        self._room = threading.Event()
        self._room.set()

    def accept_from(self, listener: sockets.Listener) -> None:
        listener.serve(self._read, "sortie-inbox")

    def _read(self, channel: Channel) -> None:
        sender = Sender(channel)
        try:
            while True:
                self._put(sender, channel.receive())
                if not self._room.is_set():
                    self._room.wait()
        except sockets.Closed:
            pass
        except MemoryError:  # the caller would otherwise send the same message for ever
            sender.send(messages.REFUSED, 0, b"it has no memory left for a call's arguments")
        self._actors.discard(sender)
        self._events.put((sender, None))

    def _put(self, sender: Sender, message: Message) -> None:
        kind, _, data, buffers = message
        if kind == messages.HELLO and messages.Hello(*pickle.loads(data)).deadline is not None:
            self._actors.add(sender)
        self._count(size_of(data, buffers))
        self._events.put((sender, message))

    def _count(self, size: int) -> None:
        with self._counting:
            self._queued_bytes += size
            if self._queued_bytes > _MOST_QUEUED_BYTES:
                if size > 0:
                    self._room.clear()
            elif not self._room.is_set():
                self._room.set()

    def wake(self) -> None:
        """Makes `work` return. A signal handler may call this."""
        self._events.put(None)

    def announce(self, waits: messages.Waits) -> None:
        """Tells the actors among the callers what the running method waits for."""
        for sender in self._actors.copy():
            sender.send(messages.WAITING, 0, pickle.dumps(waits, PROTOCOL))

    def has_actor_ending_by(self, moment: float) -> bool:
        deadlines = [caller.deadline for caller in self._by_id.values()]
        return any(deadline is not None and deadline <= moment for deadline in deadlines)

    def work(self, timeout: float) -> None:
        """Runs one call, or else waits for news."""
        if self._turns:
            for _ in range(self._events.qsize()):
                self._take(self._events.get())
        else:
            if not self._room.is_set():  # what is queued waits for an ACK, which must be read
                self._room.set()
            with contextlib.suppress(queue.Empty):
                self._take(self._events.get(timeout=timeout))
        if self._turns:
            self._serve(self._turns.popleft())

    def _serve(self, caller: _Caller) -> None:
        caller.has_turn = False
        if not caller.calls or (self.only_actors and caller.deadline is None):
            return
        kind, number, data, buffers = caller.calls.popleft()
        self._count(-size_of(data, buffers))
        reply = self._run(kind, data, buffers)
        caller.next += 1
        caller.replies.append(reply)
        caller.kept_bytes += size_of(reply[1], reply[2])
        if caller.sender:
            caller.sender.send(reply[0], number, reply[1], reply[2])
        self._give_turn(caller)

    def _give_turn(self, caller: _Caller) -> None:
        if caller.calls and not caller.has_turn and caller.kept_bytes < _MOST_KEPT_BYTES:
            caller.has_turn = True
            self._turns.append(caller)

    def _take(self, event: tuple[Sender, Message | None] | None) -> None:
        if event is None:
            return
        sender, message = event
        caller = self._by_sender.get(sender)
        if message is None:
            if caller:
                self._disconnect(caller)
            return
        kind, number, data, buffers = message
        is_call = kind in (messages.CALL, messages.CALL_WITH_INPUTS)
        if is_call and caller and number == caller.next + len(caller.calls):
            caller.calls.append(message)
            self._give_turn(caller)
            return
        self._count(-size_of(data, buffers))
        if kind == messages.ACK and caller:
            caller.acknowledge(number)
            self._give_turn(caller)
        elif kind == messages.HELLO:
            self._greet(sender, number, messages.Hello(*pickle.loads(data)))
        elif kind in (messages.PROGRESS, messages.STOP) and data == self._token:
            self._obey(kind, sender)

    def _greet(self, sender: Sender, first: int, hello: messages.Hello) -> None:
        token, id, earlier, deadline = hello
        known = self._by_id.get(id)
        if earlier < (known.connections if known else self._away.get(id, (0,))[0]):
            sender.channel.close()  # a later connection has overtaken this one
            return
        if known:
            self._disconnect(known)
        caller = _Caller(id, *self._away.get(id, (0, 0, ())))
        if token != self._token or not caller.next - len(caller.replies) <= first <= caller.next:
            sender.send(messages.REFUSED, 0, b"its task no longer holds the same object")
            return
        self._away.pop(id, None)
        self._by_id[id] = self._by_sender[sender] = caller
        caller.sender, caller.connections, caller.deadline = sender, earlier + 1, deadline
        caller.acknowledge(first)
        for number, (kind, data, buffers) in enumerate(caller.replies, first):
            sender.send(kind, number, data, buffers)

    def _disconnect(self, caller: _Caller) -> None:
        """Drops the calls that have not run. A caller that is still there sends them again."""
        sender: Any = caller.sender
        sender.channel.close()
        self._count(-sum(size_of(data, buffers) for _, _, data, buffers in caller.calls))
        caller.calls.clear()
        del self._by_id[caller.id], self._by_sender[sender]
        self._away[caller.id] = caller.connections, caller.next, tuple(caller.replies)

    def save(self) -> Saved:
        for _ in range(self._events.qsize()):  # an ACK among these saves keeping its replies
            self._take(self._events.get())
        connected = {
            id: (caller.connections, caller.next, tuple(caller.replies))
            for id, caller in self._by_id.items()
        }
        return {**self._away, **connected}
