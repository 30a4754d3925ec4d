"""The life of one job on the cluster, as seen through a bridge."""

from __future__ import annotations

import atexit
import concurrent.futures
import copy
import functools
import itertools
import os
import sys
import threading
import weakref
from typing import TYPE_CHECKING, Any, Callable, Sequence

from ._backpressure import TASK_BYTES, Backpressure
from ._bridge import VERSION, Bridge, Header
from ._errors import ClusterError, DetachedError
from ._future import Future, is_awaited
from ._interrupts import InterruptWatch, follows_interrupt
from ._outbox import Outbox, Step
from ._slow_files import SlowFiles

if TYPE_CHECKING:
    from ._node.large import Piece
    from ._parts import Part

# How long a cancel waits for the cluster's answer. The request stands after that.
_CANCEL_SECONDS = 5.0

# A program that has raised says after this long what it still waits for.
_SILENT_SECONDS = 2.0

_live: set[Job] = set()


class Job:
    """Owns three threads: one sends, one receives replies, and one settles futures.

    The last two are apart so that a done callback can wait for a reply, as `cancel` does.
    """

    def __init__(self, cluster: Header, owned: bool = True) -> None:
        """Starts to open the cluster. A job that is not owned is only read, and never awaited."""
        #: How many of the job's tasks the server last saw running.
        self.running = 0
        #: Whether it has services, which end only once the server knows that no task will follow.
        self.unsealed = False
        #: Where large arguments may be written for the server, if it is on this host.
        self.folder = ""
        self.durable = False
        self.files = SlowFiles()
        #: Gives what to call when the server has refused a large argument or function.
        self.on_refused_value: Callable[[], Callable[[], None] | None] = lambda: None
        self._held: dict[int, object] = {}
        self._owned = owned
        self._bridge = Bridge()
        self._pending: dict[int, Future[Any]] = {}
        self._outbox = Outbox(self._bridge, self._pending)
        self._replies: dict[int, concurrent.futures.Future[Header]] = {}
        self._request_ids = itertools.count(1)
        self._backpressure = Backpressure()
        self._overdue: concurrent.futures.Future[Header] | None = None  # the reply to a cancel
        #: Done when the bridge has gone and all futures are settled.
        self.ended = _uncancellable()

        # Reentrant, because collecting an executor closes its job at any point of any thread.
        self._lock = threading.RLock()
        self._refusal: Exception | None = None  # why no new work is taken
        self._feeders: int | None = 0  # maps that may still submit; None if none may
        self._closing = False
        self._aborted = False
        self._failure: Exception | None = None  # what unfinished futures get when the bridge goes
        self._gone = False

        opening = {"type": "open", "version": VERSION, "cluster": cluster}
        self._bridge.send({**opening, "results": self._bridge.their_results})
        self._submitted = 0
        self._interrupts = InterruptWatch(lambda: self._submitted)
        # The job holds no thread, so each goes when it ends, and not when the job is collected.
        sender = _start_thread("send", self._outbox.run)
        receiver = _start_thread("receive", lambda: self._receive(sender))
        self._settler = weakref.ref(_start_thread("settle", lambda: self._settle_results(receiver)))
        _live.add(self)

    def submit(self, future: Future[Any], step: Step, data: bytes, feeder: bool = False) -> None:
        """Waits first if the server is behind. A feeder has a bound of its own, and does not."""
        if self._backpressure.room <= 0 and not feeder:
            self._wait_for_room()
        with self._lock:
            if self._refusal:
                self.check_open(feeder)
            self._backpressure.room -= TASK_BYTES + len(data) + len(step.function)
            self._outbox.put((future, step, data))
            self._submitted += not feeder

    def _wait_for_room(self) -> None:
        """A done callback must not wait for ever, as reading results may be what makes room."""
        self.check_open()
        may_block = not isinstance(threading.current_thread(), _JobThread)
        self._backpressure.wait(lambda: self.request({"type": "sync"}), may_block)

    def hold(self, objects: Sequence[object]) -> None:
        """Keeps objects until the job has ended, as a manager drops what no proxy refers to."""
        self._held.update((id(each), each) for each in objects)

    def send_part(self, part: Part, pieces: Sequence[Piece]) -> None:
        """Returns once the pieces are with the bridge or in the part's draft, and so may change."""
        header, retirement = ({"type": kind, "name": part.name} for kind in ("part", "drop"))

        def send(number: int) -> None:
            self._bridge.send({**header, "file": part.draft}, () if part.draft else pieces)
            self._outbox.send_when_collected(part, retirement)
            self._answer({"id": number})

        self._ask(send).result()
        with self._lock:
            self._backpressure.room -= sum(map(len, pieces))

    def is_open(self) -> bool:
        return self._refusal is None

    def check_open(self, feeder: bool = False) -> None:
        if self._refusal and not (feeder and self._feeders):
            raise copy.copy(self._refusal) from self._refusal.__cause__

    def add_feeder(self) -> None:
        """Lets a map go on submitting after `close`, until `remove_feeder`."""
        with self._lock:
            self.check_open()
            self._feeders = (self._feeders or 0) + 1
            self._submitted += 1

    def remove_feeder(self) -> None:
        with self._lock:
            if self._feeders:
                self._feeders -= 1
        self._outbox.put(self._close_if_idle)

    def request(
        self, header: Header, parts: Sequence[bytes] = ()
    ) -> concurrent.futures.Future[Header]:
        """Sends a message after all that were submitted so far. Returns the future of its reply."""
        return self._ask(lambda number: self._bridge.send({**header, "id": number}, parts))

    def tell(self, header: Header) -> None:
        """Likewise, for a message that has no reply."""
        self._outbox.put(lambda: self._bridge.send(header))

    def _ask(self, send: Callable[[int], None]) -> concurrent.futures.Future[Header]:
        """Has the sender's thread call send with the id of the reply."""
        reply: concurrent.futures.Future[Header] = concurrent.futures.Future()
        number = next(self._request_ids)
        with self._lock:
            if self._gone:
                reply.set_exception(self._why_gone())
            else:
                self._replies[number] = reply
                self._outbox.put(lambda: send(number))
        return reply

    def follow(self, count: int) -> list[Future[Any]]:
        """Returns futures for the first tasks of a job that another program submitted."""
        futures: list[Future[Any]] = [Future() for _ in range(count)]
        for ordinal, future in enumerate(futures):
            future._job, future._ordinal = self, ordinal
        self._pending.update(enumerate(futures))
        self.request({"type": "follow"}).result()
        return futures

    def cancel(self, futures: Sequence[Future[Any]] | None, unstarted: bool, wait: bool) -> None:
        """Cancels these futures' tasks, or all for None. Unstarted spares the running ones."""

        def send(number: int) -> None:  # on the sender's thread, where all have their ordinals
            chosen = self._pending.copy().values() if futures is None else futures
            ordinals = []
            for future in chosen:
                if not future.done():
                    future._cancel_asked = True
                    ordinals.append(future._ordinal)
            header = {"type": "cancel", "ordinals": ordinals, "unstarted": unstarted}
            self._bridge.send({**header, "id": number})

        reply = self._ask(send)
        # While one answer is overdue, a loop over many futures must not wait again for each.
        if not wait or (self._overdue and not self._overdue.done()):
            return
        if concurrent.futures.wait([reply], _CANCEL_SECONDS).not_done:
            self._overdue = reply
        elif reply.exception() is None:
            canceled = set(reply.result().get("ordinals", ()))
            for future in futures or ():
                if future._ordinal in canceled:
                    future._set_cancelled()

    def close(self, cancel: bool = False) -> None:
        """Takes no more work, and lets the bridge go when all futures are done."""
        self._refuse(RuntimeError("cannot schedule new futures after shutdown"), feeders=cancel)
        self._closing = True
        if cancel:
            self.cancel(None, unstarted=True, wait=False)
        self._outbox.put(self._close_if_idle)

    def abort(self) -> None:
        """Ends the job's tasks, running or not, and cancels their futures."""
        self._refuse(RuntimeError("cannot schedule new futures after shutdown"), feeders=True)
        self._aborted = True
        self.tell({"type": "abort"})

    def abort_if_interrupted(self, error: BaseException | None) -> None:
        """For a program that is ending. Its tasks end too if that is because of a Ctrl-C."""
        if (follows_interrupt(error) or self._interrupts.close()) and not self._aborted:
            if self._pending and not isinstance(error, KeyboardInterrupt):
                count = f"{len(self._pending):,}"
                print(f"sortie: Ctrl-C ends the unfinished tasks ({count})", file=sys.stderr)
            self.abort()

    def detach(self, name: str) -> None:
        self.request({"type": "detach"}).result()
        self._refuse(RuntimeError("cannot schedule new futures after detach"), feeders=True)
        self._failure = DetachedError(
            f"the executor detached before this call ended; sortie.collect({name!r}) has its result"
        )
        self.tell({"type": "close"})

    def explain_wait(self, raised: BaseException | None) -> None:
        """Work goes on after a fault in the program, and is paid for, so a long wait says so."""
        if not isinstance(raised, Exception):
            return
        concurrent.futures.wait([self.ended], _SILENT_SECONDS)
        if self._pending and not self._aborted:
            print(
                f"sortie: the program raised {raised!r:.200}, and waits for the unfinished tasks "
                f"of its executor ({len(self._pending):,}); Ctrl-C ends them now",
                file=sys.stderr,
            )

    def wait(self, raised: BaseException | None = None) -> None:
        """Waits until the bridge has gone. Ctrl-C ends the tasks first."""
        if threading.current_thread() is self._settler():  # a done callback cannot wait for itself
            return
        try:
            self.explain_wait(raised)
            self.ended.result()
        except KeyboardInterrupt:
            self.abort()
            self.ended.result()
            raise
        except SystemExit as error:  # from a signal's handler
            self.abort_if_interrupted(error)
            raise

    def _refuse(self, refusal: Exception, feeders: bool) -> None:
        with self._lock:
            self._refusal = self._refusal or refusal
            if feeders:
                self._feeders = None

    def _close_if_idle(self) -> None:
        """Runs on the sender's thread. It looks twice, as a feeder's last tasks may be queued."""
        if self._closing and not self._feeders:
            self._outbox.put(self._close_if_settled)

    def _close_if_settled(self) -> None:
        if self._closing and not self._pending:
            self._closing = False
            self._bridge.send({"type": "close"})
        elif self._closing and self.unsealed:
            self.unsealed = False
            self._bridge.send({"type": "seal"})

    def address(self, future: Future[Any], timeout: float | None) -> str:
        """Waits until a service is ready. Returns "" if it has ended."""

        def send(number: int) -> None:
            self._bridge.send({"type": "address", "ordinals": [future._ordinal], "id": number})

        return str(self._ask(send).result(timeout).get("address", ""))

    def _why_gone(self) -> Exception:
        return copy.copy(self._failure) or RuntimeError("the executor is shut down")

    def _receive(self, sender: threading.Thread) -> None:
        closed = False
        try:
            for header, _ in iter(self._bridge.replies.receive, None):
                if header["type"] == "reply":
                    self._answer(header)
                elif header["type"] == "offer":
                    self._answer_offer(header["ordinals"])
                else:
                    closed = True
                    if "error" in header:
                        self._failure = ClusterError(header["error"])
                    break
        finally:
            self._wind_up(closed, sender)

    def _answer(self, header: Header) -> None:
        reply = self._replies.pop(header["id"])
        if "error" not in header:
            reply.set_result(header)
        else:
            kind = ValueError if header.get("invalid") else ClusterError
            reply.set_exception(kind(header["error"]))

    def _answer_offer(self, ordinals: list[int]) -> None:
        unwanted = [ordinal for ordinal in ordinals if not is_awaited(self._pending, ordinal)]
        self.tell({"type": "decline", "ordinals": unwanted})

    def _wind_up(self, closed: bool, sender: threading.Thread) -> None:
        if not closed:
            self._failure = self._failure or ClusterError(
                "the sortie process behind this executor ended unexpectedly; "
                "its own message, if any, is on stderr"
            )
        with self._lock:
            self._refuse(self._why_gone(), feeders=True)
            self._gone = True
        self._outbox.stop()
        sender.join()
        self._bridge.replies.close()
        self._bridge.wait()
        self._interrupts.close()
        for reply in self._replies.values():
            reply.set_exception(self._why_gone())

    def _settle_results(self, receiver: threading.Thread) -> None:
        try:
            self._settle_frames()
            receiver.join()  # it learns why the bridge has gone
            for future in self._pending.values():
                if self._aborted:
                    future._set_cancelled()
                elif not future.done():
                    future.set_exception(self._why_gone())
            self._pending.clear()
        finally:
            self._held.clear()
            self.files.close()
            _live.discard(self)
            self.ended.set_result(None)

    def _settle_frames(self) -> None:
        try:
            while self._settle(self._bridge.results.receive()):
                if self._closing and not self._pending:
                    self._outbox.put(self._close_if_idle)
        except Exception as error:  # such as MemoryError; the pipe may now be within a frame
            self._failure = ClusterError(f"cannot take in a task's output or value: {error!r}")
            self.tell({"type": "abort"})
        finally:
            self._bridge.results.close()

    def _settle(self, frame: tuple[Header, bytes] | None) -> bool:
        if frame is None or frame[0]["type"] != "results":
            return False
        self.running = frame[0]["running_count"]
        for detail in frame[0].get("details", ()):
            if detail.get("blobs") and detail["ordinal"] in self._pending:
                release = {"type": "release", "ordinals": [detail["ordinal"]]}
                self._outbox.send_when_collected(self._pending[detail["ordinal"]], release)
            if detail.get("refused") and (forget := self.on_refused_value()):
                forget()
        _late_outcomes().settle_frame(
            self._pending, *frame, lambda error: self._refuse(error, feeders=True), self.files
        )
        return True

    def _leave_to_parent(self) -> None:
        """In a forked child, the threads are gone and the bridge is not ours."""
        self._lock = threading.RLock()
        self._refusal = self._failure = RuntimeError(
            "this executor belongs to the parent process; make a new one after fork"
        )
        self._feeders = None
        self._gone = True
        self.ended = _uncancellable()
        self.ended.set_result(None)
        self._bridge.close_pipes()
        self._interrupts.close_pipe()
        self.folder = ""


@functools.lru_cache(maxsize=None)
def _late_outcomes() -> Any:
    """Imported late, as it imports cloudpickle."""
    from . import _outcomes

    return _outcomes


def _uncancellable() -> concurrent.futures.Future[None]:
    future: concurrent.futures.Future[None] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()
    return future


class _JobThread(threading.Thread):
    """One of the threads on which a job's progress depends."""


def _start_thread(role: str, target: Callable[[], object]) -> threading.Thread:
    thread = _JobThread(target=target, name=f"sortie-{role}", daemon=True)
    thread.start()
    return thread


@atexit.register
def _finish_jobs() -> None:
    """Work finishes at exit, as in the standard library, unless Ctrl-C ended the script."""
    raised = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    jobs = list(_live)
    for job in jobs:
        if job._owned:
            job.abort_if_interrupted(raised)
            job.close()
        else:
            job.abort()
    for job in jobs:
        job.wait(raised)


def _forget_jobs() -> None:
    while _live:
        _live.pop()._leave_to_parent()


os.register_at_fork(after_in_child=_forget_jobs)
