"""Makes tasks of calls and commands."""

from __future__ import annotations

import functools
import os
import pickle
import shlex
import sys
import threading
import weakref
from typing import Any, Callable, Iterable, Sequence

from ._future import Future
from ._job import Job
from ._node import payload
from ._node.large import BUFFER_BYTES, Piece
from ._node.pickling import PROTOCOL, SCALARS, Pickler
from ._options import Options
from ._outbox import INLINE_BYTES, Step
from ._parts import Parts, Unchanged
from ._pickle.functions import Functions, Pickled, check_call_size
from ._pickle.names import names_in
from ._pickle.owners import script_globals
from ._pickle.pickler import CallPickler
from ._pickle.repeats import Repeats
from ._pickle.state import absolute
from ._pickle.variables import unpicklable

# task.MaxCommandBytes. Checked here, so that only the one task fails.
_MAX_COMMAND_BYTES = (128 << 10) - 1

# How many functions keep their steps. Each large one holds a blob on the server meanwhile.
_KEPT_SMALL, _KEPT_LARGE = 1024, 32

# How many of a call's arguments get a pickle of their own.
_ARGUMENTS_AHEAD = 16


class Calls:
    """Pickles the calls of one job, and picks the step of each."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.functions = Functions(job)
        self.repeats = Repeats()
        #: Held while anything of the script is pickled. Pickling may run code that submits.
        self.lock = threading.RLock()
        _all_calls.add(self)
        self._parts = Parts(job)
        self._was_large = False
        self._bulky: set[int] = set()  # the positions at which large arguments were last seen
        self._small: dict[tuple[int, object], Step | None] = {}
        self._large: dict[tuple[int, object], Step | None] = {}
        job.on_refused_value = weakref.WeakMethod(self._forget_sent_values)

    def _forget_sent_values(self) -> None:
        """Has later calls send theirs again, as there may be room by then."""
        self._parts, self._large = Parts(self.job), {}

    def setup(self, initializer: Callable[..., object] | None, args: Iterable[Any]) -> bytes:
        """Returns what prepares a runner."""
        self.functions.state.read_settings()
        start = self._pickle_initializer(initializer, tuple(args)) if initializer else None
        basics = (
            {"__file__": script_globals()["__file__"]} if "__file__" in script_globals() else {}
        )
        path = absolute(self.functions.state.first_path)
        return pickle.dumps((sys.prefix, path, basics, start), PROTOCOL)

    def _pickle_initializer(self, initializer: Callable[..., object], args: Any) -> bytes:
        variables, code = self.functions.bundles.variables, getattr(initializer, "__code__", None)
        variables.initialized = names_in(code).stored if code else frozenset()
        variables.is_initializer = True
        try:
            function = self.functions.pickled(functools.partial(initializer, *args), inherits=True)
        except RuntimeError as error:
            raise unpicklable("the executor has initargs", args, error) from error
        variables.is_initializer = False
        self.functions.add_state(function)
        self.job.hold(function.held)
        return function.for_step()

    def call(
        self,
        options: Options,
        function: Any,
        args: Any,
        kwargs: dict[str, Any],
        mode: int = 0,
        steady: Unchanged | None = None,
    ) -> Future[Any]:
        """Submits a call. The function may be Pickled already. A fault in it fails its future."""
        future, step, data = self.prepare(options, function, args, kwargs, mode, steady)
        if step:
            self.job.submit(future, step, data)
        else:
            self.job.check_open()
        return future

    def prepare(
        self,
        options: Options,
        function: Any,
        args: Any,
        kwargs: dict[str, Any],
        mode: int,
        steady: Unchanged | None = None,
    ) -> tuple[Future[Any], Step | None, bytes]:
        """Returns what Job.submit takes, or else a future that has failed and no step.

        A chunk that sortie chose keeps the state of the modules from when its `map` began.
        """
        future: Future[Any] = Future()
        future._job = self.job
        if options.service:
            future._service = self.job.unsealed = True
        if options.ranks:
            mode |= payload.RANKS
        try:
            with self.lock:
                if type(function) is not Pickled:
                    function = self.functions.pickled(function)
                step, data = self._pickle(future, options, function, (mode, args, kwargs), steady)
        except Exception as error:
            future._inputs, future._parts = (), None
            future.set_exception(error)
            return future, None, b""
        return future, step, data

    def _pickle(
        self,
        future: Future[Any],
        options: Options,
        function: Pickled,
        call: tuple[int, Any, dict[str, Any]],
        steady: Unchanged | None,
    ) -> tuple[Step, bytes]:
        mode, args, kwargs = call
        state = self.functions.state
        if not mode & payload.TIMED:
            modules = state.current()
            if modules is not function.state:
                function.set_state(modules, state.number)
        step = self._small.get((options.number, function.key)) or self._step_of(options, function)
        values = (*args, *kwargs.values()) if kwargs else args
        if step and function.has_state and _is_small(values):
            data, pickler = pickle.dumps(call, PROTOCOL), None
        else:
            if mode & payload.CHUNK:  # what all items have in common, the first has
                values = args[0] if mode & payload.STAR and not mode & payload.TIMED else ()
            ahead = [] if step and function.has_state else [function.state]
            ahead += [] if step else [function.body]
            head = [Pickler().pieces(each) for each in ahead]
            data, pickler = self._pack(future, head, call, values, function.inputs, steady)
            # The arguments may name modules that no call has named before.
            if (
                not mode & payload.TIMED
                and state.has_grown()
                and state.current() is not function.state
            ):
                return self._pickle(future, options, function, call, steady)
        if pickler or function.has_extras or state.generators:
            self._note(future, options, function, pickler)
        return step or options.calls, data

    def _note(
        self, future: Future[Any], options: Options, function: Pickled, pickler: CallPickler | None
    ) -> None:
        if self.functions.state.generators:
            self.repeats.note(self.functions.state.generators, shared=options.ranks)
        for source in (function, pickler) if pickler else (function,):
            if source.held:
                self.job.hold(source.held)
            if source.generators:
                self.repeats.note(source.generators, shared=options.ranks)
            if source.classes:
                future._classes = tuple(dict.fromkeys([*future._classes, *source.classes]))

    def command(self, options: Options, command: str | Sequence[Any]) -> Future[Any]:
        text = command if isinstance(command, str) else shlex.join(map(os.fsdecode, command))
        data = os.fsencode(text)
        if not text.strip() or b"\0" in data:
            raise ValueError(f"{command!r} is not a command: it is empty or holds a NUL")
        if len(data) > _MAX_COMMAND_BYTES:
            raise ValueError(
                f"the command has {len(data):,} bytes and Linux allows {_MAX_COMMAND_BYTES:,}; "
                "put it in a script"
            )
        future: Future[Any] = Future()
        future._job, future._command = self.job, command
        if options.service:
            future._service = self.job.unsealed = True
        self.job.submit(future, options.commands, data)
        return future

    def _step_of(self, options: Options, function: Pickled) -> Step | None:
        """Returns a step that holds the function, or None if the call must bring it.

        The server keeps each step, so a small function gets one only on its second use.
        """
        if function.inputs or options.one_step:
            return None
        large = function.is_large or len(function.state) > INLINE_BYTES
        steps = self._large if large else self._small
        key = options.number, function.key
        step = steps.get(key)
        if step is None:
            if function.is_large or key in steps:
                step = Step(options.number, function.for_step())
            if len(steps) >= (_KEPT_LARGE if large else _KEPT_SMALL):
                steps.clear()
            steps[key] = step
        return step

    def _pack(
        self,
        future: Future[Any],
        head: list[list[Piece]],
        call: object,
        values: Sequence[Any],
        earlier_inputs: Sequence[Future[Any]],
        steady: Unchanged | None,
    ) -> tuple[bytes, CallPickler]:
        """Tries one plain pickle first, which is quicker, unless the call before was large."""
        future._parts = None
        if not self._was_large:
            future._inputs = list(earlier_inputs)
            pickler = CallPickler(self.job, self.functions.bundles, future._inputs)
            pieces = [piece for each in head for piece in each] + pickler.pieces(call)
            if sum(map(len, pieces)) <= INLINE_BYTES:
                return b"".join(pieces), pickler
            del pieces, pickler
        pickles, pickler = self._dump_call(future, call, values, earlier_inputs)
        pickles[:0] = head
        pieces = [piece for each in pickles for piece in each]
        size = sum(map(len, pieces))
        check_call_size(size)
        self._was_large = size > INLINE_BYTES
        if size <= INLINE_BYTES:
            return b"".join(pieces), pickler
        parts, listing = self._parts.cut(pickles, steady)
        if not parts.parts:  # no one argument is large, and a runner would not look for a listing
            return b"".join(pieces), pickler
        future._parts = parts
        return listing, pickler

    def _dump_call(
        self,
        future: Future[Any],
        call: object,
        values: Sequence[Any],
        earlier_inputs: Sequence[Future[Any]],
    ) -> tuple[list[list[Piece]], CallPickler]:
        """Pickles each argument ahead of the call, the bulky ones first.

        A pickle depends on what was pickled before it, so only then is a bulky argument's the same
        in every call. One pickler makes them all, so an object in two arguments stays one object.
        """
        positions = [
            position
            for position, value in enumerate(values)
            if type(value) not in SCALARS or sys.getsizeof(value) > INLINE_BYTES
        ][:_ARGUMENTS_AHEAD]
        for _ in range(2):
            expected = self._bulky
            order = sorted(positions, key=expected.__contains__, reverse=True)
            future._inputs = list(earlier_inputs)
            pickler = CallPickler(self.job, self.functions.bundles, future._inputs)
            ahead = [pickler.pieces([values[position]]) for position in order]
            bulky = {position for position, pieces in zip(order, ahead) if _is_bulky(pieces)}
            if bulky:
                self._bulky = bulky
            if bulky.issuperset(order[: len(bulky)]):
                break
        return [*ahead, pickler.pieces(call)], pickler


def _renew_locks() -> None:
    """In a forked child, the thread that held one is gone."""
    for calls in _all_calls:
        calls.lock = threading.RLock()


_all_calls: weakref.WeakSet[Calls] = weakref.WeakSet()
os.register_at_fork(after_in_child=_renew_locks)


def _is_small(values: Sequence[object]) -> bool:
    """Whether plain `pickle` will do for some arguments, and gives no large pickle."""
    size = 0
    for value in values:
        if type(value) not in SCALARS:
            return False
        size += value.__sizeof__()
    return size < INLINE_BYTES


def _is_bulky(pieces: list[Piece]) -> bool:
    """A large buffer does not count, as it is the same in any pickle."""
    return sum(size for size in map(len, pieces) if size < BUFFER_BYTES) > INLINE_BYTES
