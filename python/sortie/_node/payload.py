"""Unpickles and runs a call. The pickles that the script and a runner exchange are these:

setup      (sys.prefix, sys.path, a few globals of __main__, the initializer's step or None)
state      a pickled modules.State
function   first whether it takes inputs; then (bundles, callable, buffers, whether it is stateless)
step       first the state as bytes, which are empty if each call brings it; then the function
arguments  first the state and the function as bytes, each unless the step has it; then any
           arguments that are pickled ahead, each in a list; then (mode, args, kwargs)
value      what the call returned, followed by RANK_MARK if it is the value of one MPI rank
exception  the fields of an errors.Raised
"""

from __future__ import annotations

import io
import mmap
import os
import pickle
import sys
import weakref
from types import CoroutineType
from typing import Any, Callable, Iterator, Sequence

from . import arrays, chunks, hand_over, handles, imports, large, modules, puts, script, travelled
from .errors import Outcome, report
from .pickling import Inputs, Unpickler, is_plain
from .results import pickle_value
from .scratch import make as make_scratch

# The bits of a call's mode.
RANKS = 1  # an MPI call
CHUNK = 2  # args is a list of items, and the value is a list of their results
STAR = 4  # each item is a tuple of arguments
TIMED = 8  # sortie chose the chunk, which may stop early; its value is a chunks.Results
PICKLED = 16  # an item may be a pickle, whose bundles are in the keyword `bundles`
STREAM = 32  # the callable returns values to iterate over, and they go to the stream's reader

_KEPT_FUNCTIONS, _KEPT_BYTES = 32, 256 << 20


def is_installed(path: str) -> bool:
    """Whether a folder holds an interpreter's standard library or its packages."""
    library = "python{}.{}".format(*sys.version_info)
    marks = {library, library + "t", library.replace(".", "") + ".zip"}
    parts = path.split(os.sep)
    return not {"site-packages", "dist-packages"}.isdisjoint(parts) or (
        not marks.isdisjoint(parts[-2:]) and not {"lib", "lib64"}.isdisjoint(parts[-3:])
    )


def with_shared_arguments(
    function: Callable[..., Any], shared: dict[int, object], /, *others: object
) -> object:
    """Calls the function of a `map` whose items all have the same objects at some positions."""
    args = list(others)
    for position, value in shared.items():
        args.insert(position, value)
    return function(*args)


class _Function:
    """The callable of some calls. Each call gets its own copy of any data in the callable."""

    def __init__(self, file: io.BytesIO, state: bytes | None, inputs: Inputs, scratch: str) -> None:
        #: The state of the modules, if the function's step holds it.
        self.state = state
        self._inputs = inputs
        bundles, self._data, buffers, self.stateless = Unpickler(file, inputs).load()
        self._bundles = {bundle.number: bundle for bundle in bundles}
        self._buffers = [_Buffer(buffer, scratch) for buffer in buffers]
        self._definition = None if self._data else bundles[0]  # a function or class of the script
        self._callable = self._copy() if self.stateless and self._data else None

    def get(self) -> Any:
        if self._definition:
            return self._definition.value()
        for bundle in self._bundles.values():
            bundle.value()
        return self._callable if self.stateless else self._copy()

    def _copy(self) -> Any:
        buffers = [buffer.copy() for buffer in self._buffers]
        return script.load_listed(self._data, self._bundles, self._inputs, buffers)

    def call_copy(self, *args: object) -> object:
        return self._copy()(*args)


class _Buffer:
    """The memory of a large array in a callable.

    From the second copy on it is mapped from a file, so a copy costs only the pages that it
    touches.
    """

    def __init__(self, content: bytes, scratch: str) -> None:
        self._content = content
        self._scratch = scratch
        self._copies = 0

    def copy(self) -> object:
        self._copies += 1
        if self._copies == 1:  # many functions serve only one call
            return bytearray(self._content)
        if self._copies == 2:
            import tempfile

            self._file = tempfile.TemporaryFile(dir=make_scratch(self._scratch))  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            self._file.write(self._content)
            self._file.flush()
            self._content = b""
        return mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_COPY)


class Session:
    """Executes the calls of one runner process."""

    def __init__(self, setup: bytes, scratch: str, in_container: bool) -> None:
        self._scratch = scratch
        self._functions: dict[bytes, _Function] = {}
        self._state: bytes | None = None  # the state of the modules that was last applied
        self._failure: Outcome | None = None
        #: For `preload`: the latest function, and whether NumPy was loaded once it was unpickled.
        self.latest_function: tuple[object, bool] = None, False
        #: The runner sets this for a call whose value may be handed over.
        self.file_use: hand_over.FileUse | None = None
        try:
            travelled.set_folder(scratch)
            self._prepare(in_container, *pickle.loads(setup))
            #: The directory in which each call starts. The initializer may have changed it.
            self._home = os.getcwd()
        except BaseException as error:
            self._failure = report(error, in_initializer=True)

    def _prepare(
        self,
        in_container: bool,
        prefix: str,
        path: list[str],
        basics: dict[str, Any],
        initializer: bytes | None,
    ) -> None:
        # Under another Python, the script's installed packages would hide that Python's own.
        if in_container or os.path.realpath(prefix) != os.path.realpath(sys.prefix):
            path = [entry for entry in path if not is_installed(entry)]
        sys.path[:] = path + [entry for entry in sys.path if entry not in path]
        script.make_main(basics)
        imports.after_import("multiprocessing", _act_as_child)
        if initializer:
            self._take_state(pickle.loads(initializer))
            start = self._load(initializer, (), has_state=True).get()
            with script.pinning_changes(), modules.loaded.pinning_changes():
                outcome = start()
                if type(outcome) is CoroutineType:
                    chunks.finish(outcome)
            self._functions.clear()

    def run(self, function: bytes, args: bytes, parts: Sequence[str], inputs: Inputs) -> Outcome:
        """Runs one call. It never raises, as any exception is part of the outcome."""
        if self._failure:
            return self._failure
        try:
            if not chunks.is_at(self._home):
                os.chdir(self._home)
            outcome = self._run(function, args, parts, inputs)
            if arrays.shared_tensors:
                arrays.check_shared_tensors()
            if travelled.finder.packages:
                travelled.check_written()
        except BaseException as error:
            travelled.keep_written()
            handles.run_at_end(error)
            return report(error)
        late_error = handles.run_at_end(None) if handles.at_end else None
        return report(late_error) if late_error and outcome[1] is None else outcome

    def _run(self, data: bytes, arguments: bytes, parts: Sequence[str], inputs: Inputs) -> Outcome:
        function, call = self._unpickle(data, arguments, parts, inputs)
        mode, args, kwargs = call
        if self.file_use:
            self.file_use.begin()  # only now, as the runner's own files do not count
        if mode & CHUNK:
            return self._run_chunk(function, mode, args, kwargs)
        if mode & STREAM:
            from .streams.producer import produce

            returned = produce(lambda: function.get()(*args, **kwargs))
            return pickle_value(returned, of_rank=False), None
        value = function.get()(*args, **kwargs)
        if type(value) is CoroutineType:
            value = chunks.finish(value)
        return pickle_value(value, bool(mode & RANKS)), None

    def _unpickle(
        self, data: bytes, arguments: bytes, parts: Sequence[str], inputs: Inputs
    ) -> tuple[_Function, tuple[Any, ...]]:
        """Returns the function and the call.

        The modules' state is applied first, as both need it.
        """
        known = self._functions.get(data)
        if known and known.state is self._state and not parts and is_plain(arguments):
            call = pickle.loads(arguments)
            if type(call) is tuple:
                return known, call
        if parts:
            inputs = puts.among_inputs(arguments, parts, inputs)
        with large.joined(arguments, parts) if parts else io.BytesIO(arguments) as file:
            own_state = known.state if known else data and pickle.loads(data)
            self._take_state(own_state or pickle.load(file))
            function = self._load(data or pickle.load(file), inputs, has_state=bool(data))
            unpickler = Unpickler(file, inputs)
            call = None
            while type(call) is not tuple:
                call = unpickler.load()
        return function, call

    def _take_state(self, state: bytes) -> None:
        if state != self._state:
            self._state = None  # if applying it fails, the next call must try again
            if modules.loaded.apply(Unpickler(state).load()):
                script.forget_calls()
                self._functions.clear()
        self._state = state

    def _load(self, data: bytes, inputs: Inputs, has_state: bool) -> _Function:
        kept = self._functions
        if data in kept:
            return kept[data]
        file = io.BytesIO(data)
        state = self._state if has_state and pickle.load(file) else b""
        uses_inputs = pickle.load(file)
        if uses_inputs:  # each copy of the function loads them again
            hand_over.share(inputs)
        function = _Function(file, state, inputs if uses_inputs else (), self._scratch)
        callee = function.get() if function.stateless else None
        self.latest_function = callee, "numpy" in sys.modules
        if not uses_inputs:
            while len(kept) >= _KEPT_FUNCTIONS or sum(map(len, kept)) > _KEPT_BYTES:
                del kept[next(iter(kept))]
            kept[data] = function
        return function

    def _run_chunk(self, function: _Function, mode: int, items: Any, kwargs: Any) -> Outcome:
        if not mode & TIMED:
            return chunks.run_fixed(function.get(), items, bool(mode & RANKS), self._home)
        if mode & PICKLED:
            items = unpickled(items, kwargs["bundles"])
        callee = function.get() if function.stateless else function.call_copy
        return chunks.run_timed(callee, items, bool(mode & STAR), self._home)


def unpickled(items: list[Any], bundles: list[script.Bundle]) -> Iterator[Any]:
    by_number = {bundle.number: bundle for bundle in bundles}
    for item in items:
        if type(item) is tuple:
            yield item
        else:
            yield pickle.loads(item) if is_plain(item) else script.load_listed(item, by_number)


def _act_as_child(module: str) -> None:
    """Makes multiprocessing take the runner for a child, as some code runs only in a parent."""
    process, context = sys.modules[module].process, sys.modules[module].context
    process.current_process().name = f"SortieProcess-{os.getpid()}"
    process._parent_process = process._ParentProcess("MainProcess", os.getppid(), None)
    # New processes are forked. A spawned process would import the script, which may have no main
    # guard.
    context._default_context._default_context = context._concrete_contexts["fork"]
