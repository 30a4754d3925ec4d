"""The future of one task."""

from __future__ import annotations

import _thread
import concurrent.futures
import threading
import weakref
from concurrent.futures._base import CANCELLED, FINISHED, PENDING, RUNNING
from subprocess import CalledProcessError
from typing import TYPE_CHECKING, Any, Callable, Generator, Generic, Sequence, TypeVar

if TYPE_CHECKING:
    from ._job import Job
    from ._parts import CallParts

T = TypeVar("T")

if TYPE_CHECKING:
    _Base = concurrent.futures.Future
else:

    class _Base(concurrent.futures.Future, Generic[T]):
        """The standard class takes no type parameter in Python 3.8."""


class _Condition(_thread.RLock):  # type: ignore[misc]
    """What a future needs of threading.Condition, whose making would be a third of a submit."""

    __slots__ = ("_sleepers",)

    def wait(self, timeout: float | None = None) -> bool:
        if not hasattr(self, "_sleepers"):
            self._sleepers = threading.Condition(self)
        return self._sleepers.wait(timeout)

    def notify_all(self) -> None:
        if hasattr(self, "_sleepers"):
            self._sleepers.notify_all()
            del self._sleepers  # it refers back to this


class Future(_Base[T]):
    """A `concurrent.futures.Future` that can be awaited, killed, and passed to another call."""

    #: What the task printed. Empty until it has ended.
    stdout = ""
    stderr = ""

    # Class defaults, because most futures never set them and each attribute costs time.
    _job: Job
    _result = _exception = None
    _done_callbacks: Sequence[Callable[[Any], object]] = ()
    _ordinal = -1  # the task's position in its job, once it is sent
    _inputs: Sequence[Future[Any]] = ()  # until it is sent
    _claims: Sequence[Claim] = ()  # from then on, so that their values stay on the server
    _claim: weakref.ref[Claim] | None = None  # that other calls have on this one
    _classes: Sequence[type] = ()  # those of the script that its call could use
    _parts: CallParts | None = None
    _command: str | Sequence[str] | None = None
    _cancel_asked = False
    _service = False
    _chunk_results: Sequence[Any] = ()  # of the items before the one that raised

    def __init__(self) -> None:
        self._condition = _Condition()  # type: ignore[assignment]
        self._state = PENDING
        self._waiters = []

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        with self._condition:
            self._done_callbacks = (
                self._done_callbacks if type(self._done_callbacks) is list else []
            )
        super().add_done_callback(fn)

    def _set_value(self, value: T) -> None:
        """Does what `set_result` does, sooner for the many futures that nothing waits for yet."""
        with self._condition:
            is_watched = (
                self._waiters or self._done_callbacks or hasattr(self._condition, "_sleepers")
            )
            if not is_watched and self._state in (PENDING, RUNNING):
                self._result, self._state = value, FINISHED
                return
        self.set_result(value)

    def result(self, timeout: float | None = None) -> T:
        # A value is set before the state is, so one that is there needs no lock.
        if self._state == FINISHED and self._exception is None:
            return self._result  # type: ignore[return-value]
        try:
            return super().result(timeout)
        finally:
            del self  # its exception's traceback would hold this frame, and so form a cycle

    def cancel(self) -> bool:
        """Cancels the task if it is known not to have started, and says whether it is canceled.

        If the cluster does not answer in a few seconds, this returns False and the request stands.
        For many futures, `sortie.cancel` is far quicker.
        """
        if self._state == PENDING:
            self._job.cancel([self], unstarted=True, wait=True)
        return self.cancelled()

    def kill(self) -> bool:
        """Ends the task even if it is running. The future is canceled once the task has gone.

        Returns False if the future was already done.
        """
        if self.done():
            return False
        self._job.cancel([self], unstarted=False, wait=True)
        return True

    def address(self, timeout: float | None = None) -> str:
        """Waits until this service is ready, and returns the HOST:PORT that it now has."""
        if not self._service:
            raise TypeError("only a service has an address; submit it with options(service=True)")
        address = "" if self.done() else self._job.address(self, timeout)
        if not address:
            concurrent.futures.wait([self])
            raise failure_of(self) or RuntimeError("the service has ended")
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
    """The one hold that all dependent calls have on a future, so that it can be lifted."""

    def __init__(self, future: Future[Any]) -> None:
        self.future = future


def claim_on(future: Future[Any]) -> Claim:
    claim = future._claim() if future._claim else None
    if claim is None:
        claim = Claim(future)
        future._claim = weakref.ref(claim)
    return claim


def is_awaited(pending: dict[int, Future[Any]], ordinal: int) -> bool:
    """Whether the program could ever look at a future's value.

    It puts a stand-in wherever sortie holds the future, and sees whether that was the end of it.
    """
    future = pending.get(ordinal)
    if future is None or future._done_callbacks:
        return True
    claim = (future._claim() if future._claim else None) or Claim(future)
    original = weakref.ref(future)
    stand_in: Future[Any] = Future()
    stand_in._job, stand_in._ordinal = future._job, ordinal
    pending[ordinal] = claim.future = stand_in
    del future
    future = original()
    if future is not None:
        pending[ordinal] = claim.future = future
    return future is not None


def failure_of(future: concurrent.futures.Future[Any]) -> BaseException | None:
    """Returns why a future's task did not succeed, or None if it did or is not done."""
    if future.cancelled():
        return concurrent.futures.CancelledError()
    if not future.done():
        return None
    error = future.exception()
    if error is None and getattr(future, "_command", None) and future.result().returncode:
        process = future.result()
        return CalledProcessError(process.returncode, process.args, process.stdout, process.stderr)
    return error
