"""The future of one task."""

from __future__ import annotations

import _thread
import concurrent.futures
import threading
import weakref
from concurrent.futures._base import CANCELLED, FINISHED, PENDING, RUNNING
from subprocess import CalledProcessError
from typing import TYPE_CHECKING, Any, Callable, Generator, Generic, Protocol, Sequence, TypeVar

from .parts import CallParts

T = TypeVar("T")

if TYPE_CHECKING:
    StandardFuture = concurrent.futures.Future
else:

    class StandardFuture(concurrent.futures.Future, Generic[T]):
        """The standard library's future, which in Python 3.8 takes no type parameter."""


class Owner(Protocol):
    """What a future needs of its job. `Job` describes these methods."""

    def cancel(self, futures: Sequence[Future[Any]], unstarted: bool, wait: bool) -> None:
        """Cancels tasks."""

    def address(self, future: Future[Any], timeout: float | None) -> str:
        """Waits for a service."""


class _Condition(_thread.RLock):  # type: ignore[misc]
    """A lock that makes its threading.Condition only when a thread waits.

    Making a condition for every future would take a third of the time of a submit.
    """

    __slots__ = ("_sleepers",)

    def wait(self, timeout: float | None = None) -> bool:
        if not hasattr(self, "_sleepers"):
            self._sleepers = threading.Condition(self)
        return self._sleepers.wait(timeout)

    def notify_all(self) -> None:
        if hasattr(self, "_sleepers"):
            self._sleepers.notify_all()
            del self._sleepers  # the condition refers to this lock, and the two would form a cycle


class Future(StandardFuture[T]):
    """A `concurrent.futures.Future` that can be awaited, killed, and passed to another call."""

    #: What the task printed. Empty until it has ended.
    stdout = ""
    stderr = ""

    # These are defaults of the class, because most futures never set them, and setting an attribute
    # costs time.
    _result = _exception = None
    _done_callbacks: Sequence[Callable[[Any], object]] = ()
    #: The task's position in its job, once it has been sent.
    _ordinal = -1
    #: The futures that the call waits for, until the call has been sent.
    _inputs: Sequence[Future[Any]] = ()
    #: The claims on those futures from then on, which keep their values on the server.
    _claims: Sequence[Claim] = ()
    #: The claim that other calls have on this future.
    _claim: weakref.ref[Claim] | None = None
    #: The script's classes that the call uses, of which its value may be an instance.
    _classes: Sequence[type] = ()
    #: The handles of the actors and streams that the call has.
    _handles: Sequence[Any] = ()
    _parts: CallParts | None = None
    _command: str | Sequence[str] | None = None
    #: A hash of the call, by which a worker tells whether what the call `creates` is up to date.
    _digest = ""
    #: With `resume=True`, what is known of the call, and what reads its result if that was saved.
    _call: Any = None
    _saved_value: Callable[[], object] | None = None
    _cancel_asked = False
    _service = False
    #: If an item of a chunk has raised an exception, the results of the items before it.
    _chunk_results: Sequence[Any] = ()

    def __init__(self, job: Any = None) -> None:
        self._job: Owner = job
        self._condition = _Condition()  # type: ignore[assignment]
        self._state = PENDING
        self._waiters = []

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        with self._condition:
            self._done_callbacks = self._done_callbacks or []
        super().add_done_callback(fn)

    def _set_value(self, value: T) -> None:
        """Does what `set_result` does, but faster for a future that nothing waits for yet."""
        with self._condition:
            is_watched = (
                self._waiters or self._done_callbacks or hasattr(self._condition, "_sleepers")
            )
            if not is_watched and self._state in (PENDING, RUNNING):
                self._result, self._state = value, FINISHED
                return
        self.set_result(value)

    def result(self, timeout: float | None = None) -> T:
        # The value is set before the state, so a finished future can be read without the lock.
        if self._state == FINISHED and self._exception is None:
            return self._result  # type: ignore[return-value]
        try:
            return super().result(timeout)
        finally:
            del self  # otherwise the future, its exception and this frame form a cycle

    def cancel(self) -> bool:
        """Cancels the task unless it has started, and returns whether the future is canceled.

        If the cluster does not answer within a few seconds, this returns False, and the cluster
        still cancels the task later if it can. To cancel many futures, `sortie.cancel` is much
        faster.
        """
        if self._state == PENDING:
            self._job.cancel([self], unstarted=True, wait=True)
        return self.cancelled()

    def kill(self) -> bool:
        """Ends the task, even if it is running. Returns False if the future was already done.

        The future is canceled once the task has stopped.
        """
        if self.done():
            return False
        self._job.cancel([self], unstarted=False, wait=True)
        return True

    def address(self, timeout: float | None = None) -> str:
        """Waits until this service is ready, and returns its current address as HOST:PORT."""
        if not self._service:
            raise TypeError("only a service has an address; submit it with options(service=True)")
        address = "" if self.done() else self._job.address(self, timeout)
        if not address:
            concurrent.futures.wait([self])
            raise failure_of(self) or RuntimeError("the service has ended, so it has no address")
        return address

    def __await__(self) -> Generator[Any, None, T]:
        import asyncio

        return asyncio.wrap_future(self).__await__()

    def _set_running(self) -> None:
        with self._condition:
            if self._state == PENDING:
                self._state = RUNNING

    def _set_cancelled(self) -> None:
        """Unlike the standard `cancel`, this works on a running future, and wakes `wait`."""
        with self._condition:
            if self._state not in (PENDING, RUNNING):
                return
            self._state = CANCELLED
            self.set_running_or_notify_cancel()
            self._condition.notify_all()
        self._invoke_callbacks()  # type: ignore[attr-defined]


class Claim:
    """The only reference that dependent calls have to a future, so `is_awaited` can swap it."""

    def __init__(self, future: Future[Any]) -> None:
        self.future = future


def claim_on(future: Future[Any]) -> Claim:
    claim = future._claim() if future._claim else None
    if claim is None:
        claim = Claim(future)
        future._claim = weakref.ref(claim)
    return claim


def is_awaited(pending: dict[int, Future[Any]], ordinal: int) -> bool:
    """Whether the script still refers to a future, and so could ask for its value.

    This puts a stand-in wherever sortie itself refers to the future. If the future is then freed,
    nothing else referred to it. Otherwise the future is put back.
    """
    future = pending.get(ordinal)
    if future is None or future._done_callbacks:
        return True
    claim = (future._claim() if future._claim else None) or Claim(future)
    original = weakref.ref(future)
    stand_in: Future[Any] = Future(future._job)
    stand_in._ordinal = ordinal
    pending[ordinal] = claim.future = stand_in
    del future
    future = original()
    if future is not None:
        pending[ordinal] = claim.future = future
    return future is not None


def failure_of(future: concurrent.futures.Future[Any]) -> BaseException | None:
    """Returns why a future's task failed, or None if the task succeeded or has not ended."""
    if future.cancelled():
        return concurrent.futures.CancelledError()
    if not future.done():
        return None
    error = future.exception()
    if error is None and getattr(future, "_command", None) and future.result().returncode:
        process = future.result()
        return CalledProcessError(process.returncode, process.args, process.stdout, process.stderr)
    return error
