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


class Held(Protocol):
    """A value that is not yet in the script's memory. `HeldValue` describes these members."""

    size: int
    place: str

    def load(self, future: Future[Any]) -> None:
        """Gives a future its outcome."""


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
    #: From then on, the proxies of those futures whose failure would be the reason for its own.
    _awaited: Sequence[Future[Any]] = ()
    _is_input = False
    _proxy: weakref.ref[Proxy] | None = None
    #: The value of a finished future, until it has been fetched.
    _held: Held | None = None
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
    _is_stream = False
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
            proxy = self._proxy() if self._proxy else None
            if proxy:
                proxy._kept = self
        if self._held:
            self._load()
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

    def done(self) -> bool:
        # This takes no lock. `wait` may hold the lock while it fetches a value, for which it needs
        # the thread that sends tasks, and that thread calls this method.
        return self._state not in (PENDING, RUNNING)

    def _needs_value(self) -> bool:
        """Whether a callback, or a wait for the first exception, will look at the outcome."""
        with self._condition:
            stops = any(getattr(each, "stop_on_exception", False) for each in self._waiters)
            return stops or isinstance(self._done_callbacks, list)

    def _set_held(self, value: Held) -> bool:
        """Finishes the future without its value, unless that is needed now. Says if it did."""
        with self._condition:
            if self._needs_value():
                return False
            if not self.done():
                self._held = value
                self.set_result(None)  # type: ignore[arg-type]
            return True

    def _load(self) -> None:
        value = self._held
        if value:
            value.load(self)

    def result(self, timeout: float | None = None) -> T:
        """Returns the call's value. The timeout limits only the wait for the call to end."""
        # The outcome is set first, so a finished future can be read without the lock.
        if self._state == FINISHED and self._held is None and self._exception is None:
            return self._result  # type: ignore[return-value]
        try:
            if self.exception(timeout) is None:
                return self._result  # type: ignore[return-value]
            return super().result()
        finally:
            del self  # otherwise the future, its exception and this frame form a cycle

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Returns the call's exception. This fetches the value, which may fail to unpickle."""
        super().exception(timeout)
        if self._held:
            self._load()
        return self._exception

    def __repr__(self) -> str:
        value = self._held
        if value is None:
            return super().__repr__()
        return f"<Future at {id(self):#x} state=finished with {value.size:,} bytes {value.place}>"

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

        if self._held:  # the event loop goes on while the value is fetched
            yield from asyncio.get_running_loop().run_in_executor(None, self._load)
        return (yield from asyncio.wrap_future(self))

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


class Proxy(Future[Any]):
    """Shares all attributes with a future, and takes its place wherever sortie would keep it.

    The future itself is then freed as soon as the script drops it, even while its task runs.
    """

    __slots__ = ("_kept", "original")

    def __init__(self, future: Future[Any]) -> None:
        self.__dict__ = vars(future)
        self.original = weakref.ref(future)
        #: The future, if its callbacks need it.
        self._kept: Future[Any] | None = None

    @classmethod
    def of(cls, future: Future[Any]) -> Proxy:
        proxy = future._proxy() if future._proxy else None
        if proxy is None:
            proxy = cls(future)
            future._proxy = weakref.ref(proxy)
        # A future with callbacks must stay alive. Another thread may be adding one now, but it
        # makes the list before it looks for a proxy, so at least one of the threads sets `_kept`.
        if isinstance(future._done_callbacks, list):
            proxy._kept = future
        return proxy

    # Callbacks and waiters must get the future that the script knows.

    def set_result(self, result: Any) -> None:
        Future.set_result(original_of(self), result)

    def set_exception(self, exception: BaseException | None) -> None:
        Future.set_exception(original_of(self), exception)

    def _set_cancelled(self) -> None:
        Future._set_cancelled(original_of(self))


def original_of(future: Future[Any]) -> Future[Any]:
    """Returns the script's own future for a proxy, unless the script has dropped it."""
    return (future.original() or future) if isinstance(future, Proxy) else future


def known_failure(future: concurrent.futures.Future[Any]) -> BaseException | None:
    """Is like `failure_of`, but does not fetch a value to see whether it can be unpickled."""
    return failure_of(future) if future.done() and not getattr(future, "_held", None) else None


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
