"""The future of a method, and the failures that nobody has looked at."""

from __future__ import annotations

import concurrent.futures
import sys
import threading
import weakref
from concurrent.futures._base import FINISHED, RUNNING
from typing import Any, Generator

from ..exceptions import ActorError
from ..handles import one_class

# The failures that have been seen are dropped each time that the list has grown by about this many.
_SWEEP_STEP = 100


class Failure:
    """The exception of one call, or of all the calls that an actor's end has left unanswered."""

    def __init__(self, call: str, error: BaseException, is_of_one_call: bool = True) -> None:
        self.call = call
        self.is_of_one_call = is_of_one_call
        self.error = error
        self.is_seen = False
        #: Whether a future that has it was dropped before it was seen.
        self.is_dropped = False

    def __str__(self) -> str:
        return f"{self.call} failed with {type(self.error).__name__}: {self.error}"


@one_class
class MethodFuture(concurrent.futures.Future):  # type: ignore[type-arg]
    """The future of a method. It counts as running from the start, and so cannot be canceled."""

    #: What the method wrote to sys.stdout and sys.stderr.
    stdout = ""
    stderr = ""

    _failure: Failure | None = None
    # The script asks these of any future among a call's arguments.
    _ordinal = -1
    _call = None

    def __init__(self) -> None:
        super().__init__()
        self._state = RUNNING

    def result(self, timeout: float | None = None) -> Any:
        if self._state == FINISHED and self._exception is None:
            return self._result
        try:
            self.exception(timeout)
            return super().result()
        finally:
            del self  # otherwise the future, its exception and this frame form a cycle

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        if self._failure:
            self._failure.is_seen = True
        return error

    def __await__(self) -> Generator[Any, None, Any]:
        import asyncio

        return asyncio.wrap_future(self).__await__()

    def __reduce__(self) -> Any:
        """A call or a method that returns such a future returns its value."""
        return next, (iter([self.result()]),)


class Failures:
    """The failed calls of one caller, until each is looked at or reported."""

    def __init__(self) -> None:
        self._unseen: list[Failure] = []
        self._sweep_at = _SWEEP_STEP
        self._has_warned = False
        self._lock = threading.Lock()

    def fail(self, future: MethodFuture, failure: Failure) -> None:
        """Notes the failure before anything can see the future's exception."""
        self.add(failure)
        future._failure = failure
        weakref.finalize(future, self._warn, failure).atexit = False
        future.set_exception(failure.error)

    def add(self, failure: Failure) -> None:
        with self._lock:
            if len(self._unseen) >= self._sweep_at:
                self._sweep()
                self._sweep_at = 2 * len(self._unseen) + _SWEEP_STEP
            if not self._unseen or self._unseen[-1] is not failure:
                self._unseen.append(failure)

    def _sweep(self) -> None:
        """One failure that can no longer be seen is enough to report."""
        unseen = [each for each in self._unseen if not each.is_seen]
        dropped = [each for each in unseen if each.is_dropped and each.is_of_one_call]
        surplus = set(dropped[1:])
        self._unseen = [each for each in unseen if each not in surplus]

    def _warn(self, failure: Failure) -> None:
        """Says so at once when a failure's future is dropped, as the end may be hours away."""
        failure.is_dropped = True
        if not failure.is_seen and not self._has_warned:
            self._has_warned = True
            print(f"sortie: {failure}, and its future was dropped unread", file=sys.stderr)

    def add_text(self, call: str, text: str) -> None:
        """Notes a failure that another process has described."""
        self.add(Failure(call, ActorError(text)))

    def first_unseen(self) -> Failure | None:
        """Returns the first failure that nobody has looked at, and forgets all failures."""
        with self._lock:
            unseen = [each for each in self._unseen if not each.is_seen]
            self._unseen = []
        for each in unseen:
            each.is_seen = True
        return unseen[0] if unseen else None

    def take(self) -> ActorError | None:
        """Is like `first_unseen`, but returns an error to raise."""
        failure = self.first_unseen()
        if failure is None:
            return None
        error = ActorError(
            f"{failure}, and nothing has looked at that future; "
            "call its result() or exception() if you expect it to fail"
        )
        error.__cause__ = failure.error
        return error
