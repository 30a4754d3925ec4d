"""The life of one job: how it starts, how its tasks are canceled, and how it ends."""

from __future__ import annotations

import atexit
import concurrent.futures
import contextlib
import os
import sys
import threading
import weakref
from typing import Any, Callable, Iterable, Iterator, Protocol, Sequence

from ..errors import DetachedError
from ..future import Future
from .bridge import Header
from .connection import Connection, start_thread
from .held import HeldValues
from .intake import AFTER_SHUTDOWN, Intake
from .interrupts import InterruptWatch, follows_interrupt
from .results import ResultReader
from .slow_files import SlowFiles

# How long a cancel waits for the cluster's answer. After that the cluster still carries it out.
_CANCEL_SECONDS = 5.0

# A program that has raised an exception says after this long that it still waits for tasks.
_SILENT_SECONDS = 2.0

_live: set[Job] = set()


class Observer(Protocol):
    """Follows a job's tasks and results, as `resume` does."""

    def before_sending(self, futures: list[Future[Any]]) -> None:
        """Gets futures that have their ordinals, on the sending thread."""

    def before_settling(self, header: Header, body: bytes) -> None:
        """Gets a frame of results."""

    def before_canceling(self, futures: Iterable[Future[Any]] | None, unstarted: bool) -> None:
        """Cancels those of the futures that have no task yet. None stands for all."""

    def before_closing(self) -> None:
        """The script will submit nothing more."""

    def after_end(self) -> None:
        """All futures are settled, and the script has yet to be told that the job has ended."""


class Job:
    """Tasks go in through `intake`, requests through `connection`, and results come to `results`.

    Results have a thread of their own, apart from the thread that receives replies. So a done
    callback can wait for a reply, as it does when it cancels another future.
    """

    def __init__(self, cluster: Header, owned: bool = True) -> None:
        """Starts to open the cluster. A job that is not owned belongs to another program."""
        #: Where the script may write large arguments, if the server is on this host.
        self.folder = ""
        #: Whether those files must be synced.
        self.durable = False
        #: Done once the bridge has gone and all futures are settled.
        self.ended = _uncancellable()
        self.files = SlowFiles()
        self.connection = Connection(cluster)
        self.intake = intake = Intake(self.connection)
        self.held = HeldValues(self.connection, self.files)
        self.results = ResultReader(self.connection, intake, self.held)
        # Another program may forget its job, or stop the cluster, at any time.
        self.results.fetches_all = not owned
        #: These are called when the script will submit nothing more. They must not wait.
        self.on_close: list[Callable[[], None]] = []
        self._owned = owned
        self._observer: Observer | None = None
        self._kept: dict[int, object] = {}
        self._overdue_cancel: concurrent.futures.Future[Header] | None = None
        self.is_aborted = False
        self._interrupts = InterruptWatch(lambda: intake.submitted)
        receiver = self.connection.start(on_end=intake.refuse)
        self._settler = weakref.ref(start_thread("settle", lambda: self._settle_all(receiver)))
        _live.add(self)

    @contextlib.contextmanager
    def aborting_on_error(self) -> Iterator[None]:
        """Surrounds the rest of the job's start, so that a failed start leaves nothing running."""
        try:
            yield
        except BaseException:
            self.abort()
            self.wait()
            raise

    def observe(self, observer: Observer) -> None:
        self._observer = observer
        self.connection.outbox.before_sending = observer.before_sending
        self.results.before_settling = observer.before_settling
        self.results.fetches_all = self.held.copies_all = True

    def hold(self, objects: Sequence[object]) -> None:
        """Keeps objects until the job has ended. A manager drops an object that has no proxy."""
        self._kept.update((id(each), each) for each in objects)

    def follow(self, count: int) -> list[Future[Any]]:
        """Returns futures for the first tasks of a job that another program submitted."""
        futures: list[Future[Any]] = [Future(self) for _ in range(count)]
        for ordinal, future in enumerate(futures):
            future._ordinal = ordinal
        self.connection.pending.update(enumerate(futures))
        self.connection.request("follow").result()
        return futures

    def address(self, future: Future[Any], timeout: float | None) -> str:
        """Waits until a service is ready, and returns its address. Returns "" if it has ended."""

        def send(number: int) -> None:
            self.connection.bridge.send("address", id=number, ordinals=[future._ordinal])

        return str(self.connection.request_with(send).result(timeout).get("address", ""))

    def cancel(self, futures: Sequence[Future[Any]] | None, unstarted: bool, wait: bool) -> None:
        """Cancels the tasks of these futures, or all tasks if `futures` is None.

        With `unstarted`, tasks that are running go on.
        """
        if self._observer:
            self._observer.before_canceling(futures, unstarted)
        if self.connection.outbox.deferred:
            self.connection.outbox.deferred.cancel(futures)

        def send(number: int) -> None:
            ordinals = []
            for future in self.connection.pending.copy().values() if futures is None else futures:
                if future._ordinal >= 0 and not future.done():
                    future._cancel_asked = True
                    ordinals.append(future._ordinal)
            self.connection.bridge.send("cancel", id=number, ordinals=ordinals, unstarted=unstarted)

        reply = self.connection.request_with(send)
        # While an answer is overdue, a loop over many futures must not wait again for each future.
        if not wait or (self._overdue_cancel and not self._overdue_cancel.done()):
            return
        if concurrent.futures.wait([reply], _CANCEL_SECONDS).not_done:
            self._overdue_cancel = reply
        elif reply.exception() is None:
            canceled = set(reply.result().get("ordinals", ()))
            for future in futures or ():
                if future._ordinal in canceled:
                    future._set_cancelled()

    def close(self, cancel: bool = False) -> None:
        """Accepts no more work. With `cancel`, the tasks that have not started are canceled."""
        if cancel:
            self.intake.refuse(RuntimeError(AFTER_SHUTDOWN))
            self.cancel(None, unstarted=True, wait=False)
        for hook in self.on_close:
            hook()
        if self._observer:
            self._observer.before_closing()
        self.intake.close()

    def abort(self) -> None:
        """Ends the job's tasks, running or not, and cancels their futures."""
        self.intake.refuse(RuntimeError(AFTER_SHUTDOWN))
        self.is_aborted = True
        self.connection.tell("abort")

    def abort_if_interrupted(self, error: BaseException | None) -> None:
        """Ends the job's tasks if Ctrl-C is the reason why the program is ending."""
        was_interrupted = follows_interrupt(error) or self._interrupts.close()
        if was_interrupted and not self.is_aborted:
            if self.connection.pending and not isinstance(error, KeyboardInterrupt):
                print(
                    f"sortie: Ctrl-C ends the unfinished tasks ({len(self.connection.pending):,})",
                    file=sys.stderr,
                )
            self.abort()

    def detach(self, advice: str) -> None:
        """`advice` says how to get the result of an unfinished call."""
        self.connection.request("detach").result()
        self.intake.refuse(RuntimeError("cannot schedule new futures after detach"))
        self.connection.failure = DetachedError(
            f"the executor detached before this call ended; {advice}"
        )
        self.connection.tell("close")

    def explain_wait(self, raised: BaseException | None) -> None:
        """Tells the user when tasks go on using the allocation after the program has failed."""
        if not isinstance(raised, Exception):
            return
        concurrent.futures.wait([self.ended], _SILENT_SECONDS)
        if self.connection.pending and not self.is_aborted:
            print(
                f"sortie: the program raised {raised!r:.200}, and waits for the unfinished tasks "
                f"of its executor ({len(self.connection.pending):,}); Ctrl-C ends them now",
                file=sys.stderr,
            )

    def wait(self, raised: BaseException | None = None) -> None:
        """Waits until the job has ended. Ctrl-C ends the tasks, and is then raised again."""
        if threading.current_thread() is self._settler():  # a done callback would wait for itself
            return
        try:
            self.explain_wait(raised)
            self.ended.result()
        except KeyboardInterrupt:
            self._interrupt()
            try:
                self.ended.result()
            except KeyboardInterrupt:
                self._interrupt()
                raise
            raise
        except SystemExit as error:  # a signal handler has raised it
            self.abort_if_interrupted(error)
            raise

    def _interrupt(self) -> None:
        """Ends the tasks. If the bridge has said that the last values are slow, it gives up."""
        self.connection.tell("interrupt")
        self.abort()

    def _settle_all(self, receiver: threading.Thread) -> None:
        """Settles futures as their results come, and the remaining futures when the bridge goes."""
        try:
            self.results.run()
            self.held.secure_all()
            self.connection.tell("leave")
            receiver.join()  # that thread learns why the bridge has gone
            self._interrupts.close()
            for future in self.connection.pending.values():
                if self.is_aborted:
                    future._set_cancelled()
                elif not future.done():
                    future.set_exception(self.connection.why_gone())
            self.connection.pending.clear()
        finally:
            if self._observer:
                self._observer.after_end()
            self._kept.clear()
            self.files.close()
            _live.discard(self)
            self.ended.set_result(None)

    def _leave_to_parent(self) -> None:
        """Makes the job unusable in a forked child, which has none of the job's threads."""
        reason = RuntimeError(
            "this executor belongs to the parent process; make a new one after fork"
        )
        self.intake.disown(reason)
        self.connection.disown(reason)
        self.ended = _uncancellable()
        self.ended.set_result(None)
        self._interrupts.close_pipe()
        self.folder = ""
        self.on_close = []
        self._observer = None


def _uncancellable() -> concurrent.futures.Future[None]:
    future: concurrent.futures.Future[None] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()
    return future


@atexit.register
def finish_jobs() -> None:
    """Waits for all work at exit, as the standard library does, unless Ctrl-C ended the script."""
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


def _secure_held_values() -> None:
    """Runs before a fork. The child may read any finished future, but cannot use the bridge."""
    for job in list(_live):
        job.held.secure_all()


def _leave_jobs_to_parent() -> None:
    while _live:
        _live.pop()._leave_to_parent()


os.register_at_fork(before=_secure_held_values, after_in_child=_leave_jobs_to_parent)
