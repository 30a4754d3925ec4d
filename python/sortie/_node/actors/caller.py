"""All the method calls of one script or task."""

from __future__ import annotations

import atexit
import concurrent.futures
import os
import pickle
import sys
import threading
import traceback
from typing import Any, Callable

from .. import handles, large, pickling, sockets
from ..exceptions import ActorError
from ..pickling import PROTOCOL, SCALARS
from ..results import ResultPickler
from . import messages
from .connection import Call, Connection, Target
from .futures import Failures, MethodFuture
from .messages import Origins

#: The name of a call that runs no method. It says that the caller's task has saved its work, and
#: that the next attempt will continue it.
CONTINUES = ""

#: The callers of the actors that this process has made itself, by the actors' tokens.
owners: dict[bytes, Caller] = {}


class _ArgumentPickler(ResultPickler):
    """Collects the futures that it meets, and puts placeholders in their places."""

    inputs: list[Any]

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, concurrent.futures.Future):
            return reduce_argument(obj, self.inputs, concurrent.futures.Future.exception)
        return super().reducer_override(obj)


def reduce_argument(
    future: concurrent.futures.Future[Any], inputs: list[Any], failure_of: Callable[[Any], object]
) -> Any:
    """A value that is there is copied now, like any argument. Any other future becomes an input."""
    if future.done() and not future.cancelled() and failure_of(future) is None:
        return next, (iter([future.result()]),)
    inputs.append(future)
    return pickling.input_value, (len(inputs) - 1,)


class Caller:
    """Pickles calls, and hands each to the connection to its actor."""

    def __init__(self) -> None:
        self.failures = Failures()
        self.connections: dict[bytes, Connection] = {}

    def connection_to(self, target: Target) -> Connection:
        return self.connections.get(target.token) or self.connections.setdefault(
            target.token, self._connect(target)
        )

    def _connect(self, target: Target) -> Connection:
        return Connection(target, self.failures, self._pickle_input, is_actor=False)

    def use(self, target: Target) -> Origins:
        """Notes that the running task uses an actor. Returns that task, if it may run again."""
        return ()

    def call(
        self,
        target: Target,
        method: str,
        args: Any,
        kwargs: dict[str, Any],
        origins: Origins,
    ) -> MethodFuture:
        """Arguments that cannot be pickled raise here, as the future may never be looked at."""
        content = method, args, kwargs, origins + self.use(target)
        inputs: list[Any] = []
        future = self._new_future(target, method)
        body: messages.Body
        if SCALARS.issuperset(map(type, args)) and not kwargs:
            body = messages.CALL, pickle.dumps(content, PROTOCOL), ()
        else:
            buffers: list[large.Piece] = []
            pieces = self._pickle(content, inputs, large.collecting(buffers), future)
            body = messages.body_of(messages.CALL, pieces, buffers, "this call")
        self.connection_to(target).add(Call(method, body, future, inputs), self._may_wait(target))
        return future

    def _new_future(self, target: Target, method: str) -> MethodFuture:
        return MethodFuture()

    def _may_wait(self, target: Target) -> bool:
        """A done callback must not wait for room, as its thread may read the replies."""
        return not threading.current_thread().name.startswith("sortie-")

    def _pickle(
        self, value: object, inputs: list[Any], buffer_callback: Any, future: MethodFuture
    ) -> list[large.Piece]:
        """`future` is that of the call which the value is for."""
        pickler = _ArgumentPickler(buffer_callback)
        pickler.inputs = inputs
        return pickler.pieces(value)

    def _pickle_input(self, future: MethodFuture, awaited: concurrent.futures.Future[Any]) -> bytes:
        inner: list[Any] = []
        data = b"".join(self._pickle(self._value_of(awaited), inner, None, future))
        if inner:
            raise TypeError("the value of a future among a method's arguments holds a future")
        return data

    def _value_of(self, future: concurrent.futures.Future[Any]) -> object:
        error = future.exception()
        if error:
            raise ActorError(
                "this call did not run, because a future among its arguments ended with "
                f"{type(error).__name__}: {error}"
            ) from error
        return future.result()

    def finish(self) -> None:
        """Waits for all calls, including those that the done callbacks of others make."""
        while any(each.settled < each.added for each in list(self.connections.values())):
            for connection in list(self.connections.values()):
                connection.finish()
        for connection in list(self.connections.values()):
            connection.finish()


class ProcessCaller(Caller):
    """Calls the actors that another process has made. The end of its task waits for the calls."""

    def __init__(self, is_runner: bool) -> None:
        super().__init__()
        self._is_runner = is_runner
        #: The actors that the running task has called.
        self._used: dict[bytes, Target] = {}

    def _connect(self, target: Target) -> Connection:
        return Connection(
            target, self.failures, self._pickle_input, False, lambda: target.token in self._used
        )

    def use(self, target: Target) -> Origins:
        if not self._used:
            self._watch_for_end()
        self._used[target.token] = target
        return _own_origins()

    def _watch_for_end(self) -> None:
        if self._is_runner:
            handles.at_end.append(self._end_call)
            return
        atexit.register(self._end_process)
        util = sys.modules.get("multiprocessing.util")
        if util:  # its children exit without calling the handlers of atexit
            util.Finalize(None, self._end_process, exitpriority=0)

    def _end_call(self, error: BaseException | None) -> None:
        try:
            has_exited = isinstance(error, SystemExit) and not error.code
            if has_exited and "SORTIE_ACTOR_CALLER_RESUMES" in os.environ:  # it has saved its work
                for target in list(self._used.values()):
                    self.call(target, CONTINUES, (), {}, ())
            self.finish()
        finally:
            self._used.clear()
            # The next call tries again, as the reason may have been this one's lack of descriptors.
            self.connections = {
                token: each for token, each in self.connections.items() if not each.has_ended()
            }
            unseen = self.failures.take()
        if unseen:
            raise unseen

    def _end_process(self) -> None:
        if self is _process:  # a forked child inherits the handlers of its parent
            self.finish()
            fail_at_exit(self.failures.take())


def _own_origins() -> Origins:
    """Names the call that this process runs, or that has started this process in any way.

    An actor is no such call, because its next attempt repeats nothing.
    """
    own = sockets.own_attempt()
    if own is None or "SORTIE_ACTOR_RESTORES" in os.environ:
        return ()
    return ((own["job"], own["ordinal"], own["attempt"]),)


def fail_at_exit(error: ActorError | None) -> None:
    """Prints an error that nothing can catch any more, and makes the process exit with 1."""
    if error is None:
        return
    traceback.print_exception(type(error), error, None)

    def fail_call(_: object) -> None:
        raise error

    handles.at_end.append(fail_call)  # an actor calls its exit handlers, but then does not exit
    import ctypes

    # Python ignores what its exit handlers raise. The C library's run once Python has cleaned up.
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc._exit, ctypes.c_void_p(1), None)


_process: Caller = ProcessCaller(is_runner="_sortie.runner" in sys.modules)


def caller_of(token: bytes) -> Caller:
    return owners.get(token) or _process


def call_through(caller: Caller) -> None:
    """Replaces the caller of this process, which has become an actor."""
    global _process
    _process = caller


def _start_afresh() -> None:
    """A forked child has none of its parent's threads, and so is a caller of its own."""
    global _process
    owners.clear()
    _process = ProcessCaller(is_runner=False)


os.register_at_fork(after_in_child=_start_afresh)
