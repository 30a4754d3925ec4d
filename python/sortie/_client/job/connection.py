"""Sends requests to the bridge, and receives their replies."""

from __future__ import annotations

import concurrent.futures
import copy
import itertools
import threading
from typing import Any, Callable, Sequence

from ..._node.large import Piece
from ..errors import ClusterError
from ..future import Future
from ..parts import Part
from .bridge import VERSION, Bridge, Header
from .outbox import Outbox


class JobThread(threading.Thread):
    """One of a job's own threads, which must never wait for the job to make progress."""


def start_thread(role: str, target: Callable[[], object]) -> JobThread:
    thread = JobThread(target=target, name=f"sortie-{role}", daemon=True)
    thread.start()
    return thread


class Connection:
    """One bridge, with a thread that sends to it and a thread that receives its replies.

    Any thread may send a request. The request goes out after all tasks that were submitted so far.
    """

    def __init__(self, cluster: Header) -> None:
        """Starts the bridge, which opens the cluster in the background."""
        #: The futures that have been sent and not yet settled, by their ordinals.
        self.pending: dict[int, Future[Any]] = {}
        self.bridge = Bridge()
        self.outbox = Outbox(self.bridge, self.pending)
        #: What unfinished requests and futures fail with, once the bridge has gone.
        self.failure: Exception | None = None
        self._replies: dict[int, concurrent.futures.Future[Header]] = {}
        self._request_ids = itertools.count(1)
        # Reentrant, because the garbage collector may close a job at any point of any thread.
        self._lock = threading.RLock()
        self._is_gone = False
        self.bridge.send("open", version=VERSION, cluster=cluster, results=self.bridge.results_fd)

    def start(self, on_end: Callable[[Exception], None]) -> threading.Thread:
        """Returns the receiving thread, which ends when the bridge has gone.

        That thread calls on_end with the reason, and only then stops the sending thread. No object
        holds these threads, so each is freed when it ends, and not when the job is collected.
        """
        sender = start_thread("send", self.outbox.run)
        return start_thread("receive", lambda: self._receive(sender, on_end))

    def tell(self, kind: str, **fields: Any) -> None:
        """Sends a message that has no reply."""
        self.outbox.put(lambda: self.bridge.send(kind, **fields))

    def request(
        self, kind: str, body: Sequence[bytes] = (), **fields: Any
    ) -> concurrent.futures.Future[Header]:
        """Sends a message, and returns the future of its reply."""
        return self.request_with(lambda number: self.bridge.send(kind, body, id=number, **fields))

    def request_with(self, send: Callable[[int], None]) -> concurrent.futures.Future[Header]:
        """Has the sending thread call `send` with a request's id. Returns the future of the reply.

        By then every future that was submitted before has its ordinal.
        """
        reply: concurrent.futures.Future[Header] = concurrent.futures.Future()
        number = next(self._request_ids)
        with self._lock:
            if self._is_gone:
                reply.set_exception(self.why_gone())
            else:
                self._replies[number] = reply
                self.outbox.put(lambda: send(number))
        return reply

    def flush(self) -> None:
        """Returns once the sending thread has taken all that came before, or has ended."""
        if threading.current_thread().name != "sortie-send":  # a finalizer may run on that thread
            self.request_with(lambda number: self._answer({"id": number})).exception()

    def send_part(self, part: Part, pieces: Sequence[Piece], *, confirm: bool) -> None:
        """Returns once the bridge or the part's draft has the pieces, so that they may change.

        With `confirm` it waits until the server has them, and raises an error if it refuses them.
        """

        def send(number: int) -> None:
            body = () if part.draft else pieces
            asked = number if confirm else 0
            self.bridge.send("part", body, id=asked, name=part.name, file=part.draft)
            self.outbox.send_when_collected(part, "drop", name=part.name)
            if not confirm:
                self._answer({"id": number})

        self.request_with(send).result()

    def note_unreadable(self, error: Exception) -> None:
        """Notes why the job must end. After a MemoryError, say, the rest of a pipe is useless."""
        self.failure = ClusterError(
            f"the script could not read a task's output or value ({error!r}), so all tasks "
            "were canceled; if a result is too large for the script, write it to a file"
        )

    def why_gone(self) -> Exception:
        return copy.copy(self.failure) or RuntimeError("the executor is shut down")

    def disown(self, reason: Exception) -> None:
        """Leaves the bridge to the parent process. For a forked child, which has no threads."""
        self._lock = threading.RLock()
        self.failure = reason
        self._is_gone = True
        self.bridge.close_pipes()

    def _receive(self, sender: threading.Thread, on_end: Callable[[Exception], None]) -> None:
        has_closed = False
        try:
            has_closed = self._receive_replies()
        except MemoryError as error:
            self.note_unreadable(error)
        finally:
            if not has_closed:
                self.failure = self.failure or ClusterError(
                    "the sortie process behind this executor ended unexpectedly; "
                    "its own message, if any, is on stderr"
                )
            on_end(self.why_gone())
            with self._lock:
                self._is_gone = True
            self.bridge.replies.close()
            self.outbox.stop()
            sender.join()
            self.bridge.wait()
            for reply in self._replies.values():
                reply.set_exception(self.why_gone())

    def _receive_replies(self) -> bool:
        """Returns True after the bridge's last frame, and False if its pipe ends before that."""
        for header, _ in iter(self.bridge.replies.receive, None):
            if header["type"] == "reply":
                self._answer(header)
            else:
                if "error" in header:
                    self.failure = ClusterError(header["error"])
                return True
        return False

    def _answer(self, header: Header) -> None:
        reply = self._replies.pop(header["id"])
        if "error" not in header:
            reply.set_result(header)
        else:
            kind = ValueError if header.get("invalid") else ClusterError
            reply.set_exception(kind(header["error"]))
