"""Makes the script's calls to the actors of one executor."""

from __future__ import annotations

import concurrent.futures
from typing import Any

from ..._node.actors.caller import Caller, reduce_argument
from ..._node.actors.connection import Connection
from ..._node.exceptions import ActorError
from ..._node.handles import Handle
from ..._node.large import Piece
from ..._pickle.script.call_pickler import CallPickler
from ..calls.calls import Calls
from ..errors import dependency_error
from ..future import failure_of


class ScriptCaller(Caller):
    """Sends the script's functions and classes with their globals, as a call does."""

    def __init__(self, calls: Calls) -> None:
        super().__init__()
        self._calls: Calls | None = calls

    def forget_executor(self) -> None:
        """This object stays, to tell later calls that their actors have ended."""
        self._calls = None

    def unseen_failure(self) -> ActorError | None:
        """Returns the first failure of a method, or else of an actor, that nobody has seen."""
        ends = map(_unseen_end, list(self.connections.values()))
        return self.failures.take() or next(filter(None, ends), None)

    def _pickle(
        self, value: object, inputs: list[Any], buffer_callback: Any, future: Any
    ) -> list[Piece]:
        calls = self._calls
        if calls is None:
            return super()._pickle(value, inputs, buffer_callback, future)
        pickler = CallPickler(calls.functions.bundles, _reduce_future, inputs, buffer_callback)
        with calls.lock:
            pieces = pickler.pieces(value)
        for each in {id(each): each for each in pickler.held}.values():
            if isinstance(each, Handle):
                each._passed_to(future)
            else:
                calls.job.hold([each])
        return pieces

    def _value_of(self, future: concurrent.futures.Future[Any]) -> object:
        concurrent.futures.wait([future])
        failure = failure_of(future)
        if failure is not None:
            raise dependency_error(failure)
        return future.result()


def _unseen_end(connection: Connection) -> ActorError | None:
    task = connection.task
    cause = None if task is None or task.cancelled() else failure_of(task)
    if cause is None or connection.is_end_known():
        return None
    error = ActorError(
        f"the actor {connection.target.name} failed while nothing was calling it, with "
        f"{type(cause).__name__}: {cause}"
    )
    error.__cause__ = cause
    return error


def _reduce_future(future: concurrent.futures.Future[Any], inputs: Any) -> Any:
    if getattr(future, "_service", False):
        raise TypeError("a service's future cannot be an argument; pass its address() instead")
    return reduce_argument(future, inputs, failure_of)
