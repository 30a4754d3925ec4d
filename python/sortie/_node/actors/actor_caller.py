"""The calls that an actor makes to actors. Those that are unanswered are saved with it."""

from __future__ import annotations

import collections
import concurrent.futures
import threading
from typing import Any, Callable, Generator, NamedTuple, Sequence

from ..exceptions import ActorError
from . import deadlocks, messages
from .caller import Caller
from .connection import Call, Connection, Position, Target
from .futures import MethodFuture
from .messages import Origins


class _SavedCall(NamedTuple):
    method: str
    body: messages.Body
    #: The `id` of its future, and those of the futures among its arguments.
    future: int
    inputs: Sequence[int]


class Saved(NamedTuple):
    connections: Sequence[tuple[Target, Position, Sequence[_SavedCall]]]
    #: The value and the failure of each input that is not itself the future of a saved call.
    outcomes: dict[int, tuple[object, str]]
    unseen_failure: str


class _Future(MethodFuture):
    """Keeps the actor from waiting for ever, and from saving while a callback has yet to run."""

    def __init__(self, caller: ActorCaller, target: Target, method: str) -> None:
        super().__init__()
        self._caller = caller
        self._target = target
        self._name = f"{target.name}.{method}"

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if self._would_block_methods() and timeout is None:
            connection = self._caller.connection_to(self._target)
            deadlocks.wait(self, self._name, connection, self._caller.announce)
        return super().exception(timeout)

    def __await__(self) -> Generator[Any, None, Any]:
        self._would_block_methods()
        return super().__await__()

    def _would_block_methods(self) -> bool:
        """Raises ActorError if the wait could never end."""
        if self.done() or not self._caller.is_on_methods_thread():
            return False
        if self._caller.has_saved:
            raise ActorError(
                f"the saved state holds an unfinished future of {self._name}; "
                "save its result() instead"
            )
        if self._target.token == self._caller.token:
            raise ActorError(
                "an actor cannot wait for a call to itself, because it runs one method at a time; "
                "call the method on `self` instead"
            )
        return True

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        def run(_: object) -> None:
            try:
                fn(self)
            finally:
                del self._caller.callbacks[key]

        key = object()
        self._caller.callbacks[key] = self._name
        super().add_done_callback(run)


class ActorCaller(Caller):
    """Makes the calls of a process that is an actor itself."""

    def __init__(self, token: bytes) -> None:
        super().__init__()
        self.token = token
        self.has_saved = False
        #: For each done callback that has not ended, the name of its future's method.
        self.callbacks: dict[object, str] = {}
        #: Tells the actors that call this one what it waits for. It has no callers at first.
        self.announce: Callable[[messages.Waits], None] = lambda _: None
        self._thread = threading.current_thread()
        self._made = 0
        #: For each connection, how many calls it had after the latest one that a method made.
        self._marks: dict[Connection, int] = {}

    def is_on_methods_thread(self) -> bool:
        return threading.current_thread() is self._thread

    def call(
        self,
        target: Target,
        method: str,
        args: Any,
        kwargs: dict[str, Any],
        origins: Origins,
    ) -> MethodFuture:
        future = super().call(target, method, args, kwargs, origins)
        if self.is_on_methods_thread():  # a thread of the object may never rest
            self._mark(self.connection_to(target))
        return future

    def _connect(self, target: Target) -> Connection:
        return Connection(target, self.failures, self._pickle_input, is_actor=True)

    def _new_future(self, target: Target, method: str) -> MethodFuture:
        return _Future(self, target, method)

    def _may_wait(self, target: Target) -> bool:
        is_own_server = target.token == self.token and self.is_on_methods_thread()
        return not is_own_server and super()._may_wait(target)

    def _mark(self, connection: Connection) -> None:
        self._made += 1
        self._marks[connection] = connection.added

    def progress(self) -> messages.Progress:
        is_busy = any(each.settled < mark for each, mark in self._marks.items())
        unseen = "" if is_busy else str(self.failures.first_unseen() or "")
        return messages.Progress(self._made, is_busy, unseen)

    def give_up_callbacks(self) -> None:
        """Notes a failure if the state is about to be saved without the effect of a callback."""
        for name in list(self.callbacks.values())[:1]:
            self.failures.add_text(
                f"the done callback of {name}",
                "the actor had to save its state before the callback had run; "
                "give it more time with the option checkpoint",
            )

    def save(self) -> Saved:
        ended = [(each.target, *each.save()) for each in list(self.connections.values())]
        self.has_saved = True
        calls = [call for _, _, unanswered in ended for call in unanswered]
        others = {each for call in calls for each in call.inputs} - {call.future for call in calls}
        return Saved(
            [(target, at, list(map(_saved, unanswered))) for target, at, unanswered in ended],
            {id(each): _outcome(each) for each in others},
            str(self.failures.first_unseen() or ""),
        )

    def restore(self, saved: Saved) -> None:
        futures: dict[int, MethodFuture] = collections.defaultdict(MethodFuture)
        for key, (value, failure) in saved.outcomes.items():
            if failure:
                futures[key].set_exception(ActorError(failure))
            else:
                futures[key].set_result(value)
        for target, position, calls in saved.connections:
            connection = self.connection_to(target)
            connection.restore(position, [_restored(call, futures) for call in calls])
            self._mark(connection)
        if saved.unseen_failure:
            self.failures.add_text("a call before the actor moved", saved.unseen_failure)


def _saved(call: Call) -> _SavedCall:
    return _SavedCall(call.method, call.body, id(call.future), list(map(id, call.inputs)))


def _restored(call: _SavedCall, futures: dict[int, MethodFuture]) -> Call:
    return Call(call.method, call.body, futures[call.future], [futures[key] for key in call.inputs])


def _outcome(future: concurrent.futures.Future[Any]) -> tuple[object, str]:
    try:
        return future.result(), ""
    except BaseException as error:
        return None, f"{type(error).__name__}: {error}"
