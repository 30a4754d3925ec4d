"""What the pickles of a call hold, and how a runner executes them.

Both ends load this file: the client as part of the package, a runner as `_sortie_payload`.

    setup      (sys.prefix, sys.path, pickle of (initializer, initargs) or None)
    function   (path additions, callable)
    arguments  any lists of things pickled ahead, then (mode, function or None, args, kwargs)
    value      what the call returned, followed by RANK_MARK if it is one rank's
    exception  the fields of a Raised
"""

from __future__ import annotations

import functools
import io
import os
import pickle
import sys
import time
from types import (
    BuiltinFunctionType,
    CodeType,
    CoroutineType,
    FunctionType,
    ModuleType,
    SimpleNamespace,
)
from typing import (
    IO,
    TYPE_CHECKING,
    Any,
    Callable,
    Container,
    List,
    NamedTuple,
    Sequence,
    Tuple,
    Union,
)

import cloudpickle

if TYPE_CHECKING or __package__:
    from . import large
else:
    import _sortie_large as large

#: For each input of a call, its values: pickles, or the paths of large ones.
Inputs = Sequence[List[Union[bytes, str]]]
#: A pickled value and None, or a pickled exception and its summary.
Outcome = Tuple[List[large.Piece], Union[str, None]]

PROTOCOL = 5
SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})

# The bits of a call's mode.
RANKS = 1  # an MPI call
CHUNK = 2  # args is a list of items, and the value is a list of their results
STAR = 4  # each item is a tuple of arguments
TIMED = 8  # the chunk may stop early, and its value ends with the seconds that it took

# Unpickling stops at the end of a pickle, so a mark may follow. It lets a reader who did not
# make the call tell a list of one rank from a plain value.
RANK_MARK = b"R"

# A timed chunk hands back its remaining items after this long, so that other cores can have them.
CHUNK_SECONDS = 0.05

# No shorter pickle has room to name a function that the Unpickler replaces.
_PLAIN_BYTES = 40
_SEARCHED_BYTES = 4096
_THIS_MODULE = ("_sortie_payload", "sortie._node.payload")
_LRU_CACHE: Any = type(functools.lru_cache(len))
_KEPT_FUNCTIONS = 32
_MISSING = object()


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Mends two gaps of cloudpickle: file names for tracebacks, and a script's cached functions."""

    def __init__(self, buffer_callback: Callable[[Any], bool] | None = None) -> None:
        self._written: list[object] = []
        super().__init__(SimpleNamespace(write=self._written.append), PROTOCOL, buffer_callback)

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is CodeType:
            make, fields = self.dispatch_table[CodeType](obj)
            return make, tuple(
                obj.co_filename if isinstance(field, str) and field == "<dynamic-code>" else field
                for field in fields
            )
        if type(obj) is _LRU_CACHE and (obj.__module__ == "__main__" or "<" in obj.__qualname__):
            typed = hasattr(obj, "cache_parameters") and obj.cache_parameters()["typed"]
            return cached_function, (obj.__wrapped__, obj.cache_info().maxsize, typed)
        return super().reducer_override(obj)

    def pieces(self, obj: object) -> list[large.Piece]:
        """Pickles obj without copying what is large. It may refer to earlier pickles' objects."""
        self.dump(obj)
        pieces = list(map(large.piece_of, self._written))
        self._written.clear()
        return pieces

    def dumps(self, obj: object) -> bytes:
        return b"".join(self.pieces(obj))


def _pickle_value(value: object, mode: int) -> list[large.Piece]:
    if type(value) in SCALARS and not mode & RANKS and sys.getsizeof(value) < large.BUFFER_BYTES:
        return [pickle.dumps(value, PROTOCOL)]
    buffers: list[large.Piece] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if len(buffer.raw()) < large.BUFFER_BYTES:
            return True
        buffers.append(buffer.raw())
        return False

    pieces = Pickler(stays_inside).pieces(value)
    return large.with_buffers([*pieces, RANK_MARK] if mode & RANKS else pieces, buffers)


class _Fingerprinter(Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if obj is not int and isinstance(obj, (type, FunctionType, ModuleType)):
            return int, (id(obj),)
        return super().reducer_override(obj)


def fingerprint(obj: object) -> bytes | None:
    """Returns bytes that change when the data in obj does, or None if it cannot be pickled."""
    try:
        return _Fingerprinter().dumps(obj)
    except Exception:
        return None


def is_stateless(function: object) -> bool:
    """Tells functions and classes from objects, their methods and partials, which hold data."""
    if isinstance(function, BuiltinFunctionType):
        return isinstance(function.__self__, (ModuleType, type, type(None)))
    return isinstance(function, (FunctionType, type, _LRU_CACHE))


def cached_function(function: Callable[..., Any], maxsize: int | None, typed: bool) -> object:
    return functools.lru_cache(maxsize, typed)(function)


def extend_path(entries: list[str]) -> None:
    sys.path[:0] = [entry for entry in entries if entry not in sys.path]


class _EitherCopy(type):
    def __instancecheck__(cls, instance: object) -> bool:
        """A call that imports sortie has two copies of this module, and so of its classes."""
        kind = type(instance)
        return kind.__module__ in _THIS_MODULE and kind.__name__ == cls.__name__


class Skipped(metaclass=_EitherCopy):
    """Stands for the value of a call that did not run, as all that it `creates` was there."""

    def __repr__(self) -> str:
        return "sortie.Skipped()"

    def __bool__(self) -> bool:
        raise TypeError(
            "the call was skipped, as what it creates exists, so it has no value; read its files"
        )


def input_value(position: int) -> object:
    """Stands in a pickle for the value of a future. The Unpickler supplies the real one."""
    raise pickle.UnpicklingError("this pickle needs the values of its call's inputs")


class Unpickler(pickle.Unpickler):
    """Supplies a call's inputs, and notes the functions and classes that arrive by value."""

    def __init__(
        self,
        data: bytes | IO[bytes],
        inputs: Inputs = (),
        originals: Container[type] = (),
        buffers: Sequence[bytearray] = (),
    ) -> None:
        super().__init__(io.BytesIO(data) if isinstance(data, bytes) else data, buffers=buffers)
        self.arrivals = Arrivals(inputs, originals)

    def find_class(self, module: str, name: str) -> Any:
        if module in _THIS_MODULE:
            return self.arrivals.input_value if name == "input_value" else globals()[name]
        found = super().find_class(module, name)
        if module.startswith("cloudpickle."):
            if name == "_make_function":
                return functools.partial(self.arrivals.make_function, found)
            if name == "_class_setstate":
                return functools.partial(self.arrivals.fill_class, found)
        return found


class Arrivals:
    """What one unpickling made. Apart from the Unpickler, whose memo would form a cycle with it."""

    def __init__(self, inputs: Inputs, originals: Container[type]) -> None:
        self._inputs = inputs
        self._originals = originals
        self._fills: list[Callable[[], object]] = []
        self.namespaces: list[dict[str, Any]] = []
        self.classes: list[type] = []
        self.used_inputs = False

    def make_function(self, make: Callable[..., FunctionType], *args: Any) -> FunctionType:
        function = make(*args)
        if not any(function.__globals__ is known for known in self.namespaces):
            self.namespaces.append(function.__globals__)
        return function

    def fill_class(self, fill: Callable[[type, Any], object], cls: type, state: Any) -> None:
        # cloudpickle would replace the methods of the script's own class with their copies.
        if cls not in self._originals:
            fill(cls, state)
            self.classes.append(cls)
            self._fills.append(functools.partial(fill, cls, state))

    def refill_classes(self) -> None:
        """Undoes what later pickles did: all copies of a class are one object in a process."""
        for fill in self._fills:
            fill()

    def input_value(self, position: int) -> object:
        self.used_inputs = True
        values = self._inputs[position]
        if not values:  # the call was skipped, as what it creates exists
            return Skipped()
        return self.load([(each, ()) if isinstance(each, bytes) else each for each in values])

    def load(self, values: Sequence[large.Value | str]) -> object:
        """Unpickles what a call returned, or the list of what its ranks did. A string is a path."""
        loaded = []
        for value in values:
            file, buffers = large.open_value(value)
            with file:
                unpickler = Unpickler(file, buffers=buffers)
                unpickler.arrivals = self
                loaded.append(unpickler.load())
                file.seek(-len(RANK_MARK), os.SEEK_END)
                of_ranks = file.read() == RANK_MARK
        return loaded if of_ranks else loaded[0]


def loads(data: bytes, originals: Container[type] = ()) -> Any:
    """Unpickles a value, and leaves alone the classes in originals."""
    if is_plain(data):
        return pickle.loads(data)
    return Unpickler(data, (), originals).load()


def is_plain(data: bytes) -> bool:
    """Whether a pickle names nothing that the Unpickler replaces, so the quicker C one will do."""
    return len(data) < _PLAIN_BYTES or (
        len(data) < _SEARCHED_BYTES and b"cloudpickle" not in data and b"payload" not in data
    )


class Raised(NamedTuple):
    """An exception on its way to the client."""

    exception: bytes | None  # None if even its class cannot be pickled
    summary: str
    traceback: str
    in_initializer: bool
    results: bytes | None  # those of the chunk's items before the one that raised


def bare_exception(cls: type[BaseException], args: tuple[Any, ...], state: Any) -> BaseException:
    error = cls.__new__(cls)
    error.args = args
    vars(error).update(state)
    return error


class Reduced:
    """Unpickles as function(*args)."""

    def __init__(self, function: Callable[..., object], *args: object) -> None:
        self._reduction = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduction


def _pickle_exception(error: BaseException) -> bytes | None:
    # Pickle calls the constructor with the exception's args. One that takes other parameters
    # then fails, or garbles the message.
    try:
        data = Pickler().dumps(error)
        copy = loads(data)
        if type(copy) is type(error) and fingerprint(copy.args) == fingerprint(error.args):
            return data
        if type(copy) is type(error) and str(copy) == str(error):
            return data
    except Exception:
        pass
    try:
        args = tuple(arg if fingerprint(arg) else repr(arg) for arg in error.args)
        state = {name: value for name, value in vars(error).items() if fingerprint(value)}
        return Pickler().dumps(Reduced(bare_exception, type(error), args, state))
    except Exception:
        return None


def _report(
    error: BaseException, results: bytes | None = None, in_initializer: bool = False
) -> Outcome:
    import traceback

    where = f"{os.uname().nodename}, under {sys.executable}"
    if type(error) is ModuleNotFoundError and error.args == (f"No module named {error.name!r}",):
        error.msg += f" on {where}"  # the script may well have it
        error.args = (error.msg,)
    try:
        message = str(error).strip().partition("\n")[0][:500]
    except Exception:
        message = ""
    summary = type(error).__name__ + (f": {message}" if message else "")
    summary = summary.encode(errors="backslashreplace").decode()

    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    rank = os.environ.get("SORTIE_RANK")
    place = f"in rank {rank} on" if rank else "on"
    text = "".join(traceback.format_exception(type(error), error, frames))
    text += f"(raised {place} {where})\n"

    raised = Raised(_pickle_exception(error), summary, text, in_initializer, results)
    return [pickle.dumps(tuple(raised), PROTOCOL)], summary


def traceback_in(report: bytes) -> str:
    return Raised(*pickle.loads(report)).traceback


def _finish(coroutine: Any) -> object:
    import asyncio

    return asyncio.run(coroutine)


class _Initialized:
    """The globals and class attributes that the initializer set or changed.

    Each function that travels by value brings its own copy of the globals it names. These are
    laid over those copies, and taken back after a call, so that all calls share them.
    """

    def __init__(self, setup: bytes) -> None:
        unpickler = Unpickler(setup)
        initializer, args = unpickler.load()
        made = unpickler.arrivals
        scopes = [*made.namespaces, *map(vars, made.classes)]
        before = [{name: (v, fingerprint(v)) for name, v in scope.items()} for scope in scopes]
        outcome = initializer(*args)
        if type(outcome) is CoroutineType:
            _finish(outcome)
        changes = [self._changes(old, scope) for old, scope in zip(before, scopes)]
        self._globals = {
            namespace.get("__name__"): changed
            for namespace, changed in zip(made.namespaces, changes)
        }
        self._attributes = list(zip(made.classes, changes[len(made.namespaces) :]))

    @staticmethod
    def _changes(before: dict[str, tuple[Any, bytes | None]], scope: Any) -> dict[str, Any]:
        changed = {}
        for name, value in list(scope.items()):
            old, old_print = before.get(name, (_MISSING, None))
            if not name.startswith("__") and (value is not old or fingerprint(value) != old_print):
                changed[name] = value
        return changed

    def lend(self, namespaces: list[dict[str, Any]]) -> None:
        for namespace in namespaces:
            namespace.update(self._globals.get(namespace.get("__name__"), ()))
        for cls, attributes in self._attributes:
            for name, value in attributes.items():
                setattr(cls, name, value)

    def take_back(self, namespaces: list[dict[str, Any]]) -> None:
        for module, shared in self._globals.items():
            copies = [copy for copy in namespaces if copy.get("__name__") == module]
            for name, lent in list(shared.items()):
                for copy in copies:
                    if copy.get(name, lent) is not lent:
                        shared[name] = copy[name]
        for cls, attributes in self._attributes:
            attributes.update({name: vars(cls).get(name) for name in attributes})


def _is_installed(entry: str) -> bool:
    """Whether an entry of sys.path holds an interpreter's standard library or its packages."""
    library = "python{}.{}".format(*sys.version_info)
    marks = {library, library + "t", library.replace(".", "") + ".zip"}
    parts = entry.split(os.sep)
    return not {"site-packages", "dist-packages"}.isdisjoint(parts) or (
        not marks.isdisjoint(parts[-2:]) and not {"lib", "lib64"}.isdisjoint(parts[-3:])
    )


class Session:
    """Executes the calls of one runner process."""

    def __init__(self, setup: bytes, in_container: bool = False) -> None:
        self._functions: dict[bytes, tuple[Callable[..., Any], Arrivals]] = {}
        self._latest: Arrivals | None = None
        self._initialized: _Initialized | None = None
        self._failure: Outcome | None = None
        try:
            prefix, path, initializer = pickle.loads(setup)
            # The caller's packages may be in sight, and would hide those of this Python.
            if in_container or os.path.realpath(prefix) != os.path.realpath(sys.prefix):
                path = [entry for entry in path if not _is_installed(entry)]
            sys.path[:] = path + [entry for entry in sys.path if entry not in path]
            if initializer:
                self._initialized = _Initialized(initializer)
        except BaseException as error:
            self._failure = _report(error, in_initializer=True)

    def run(self, function: bytes, args: bytes, parts: Sequence[str], inputs: Inputs) -> Outcome:
        """Never raises."""
        if self._failure:
            return self._failure
        try:
            outcome = self._run(function, args, parts, inputs)
            size = sum(map(len, outcome[0]))
            large.check_size(size, "the call's value", "write it to a file, and return the path")
            return outcome
        except BaseException as error:
            return _report(error)

    def _run(
        self, function: bytes, arguments: bytes, parts: Sequence[str], inputs: Inputs
    ) -> Outcome:
        call = pickle.loads(arguments) if len(arguments) < _PLAIN_BYTES else None
        namespaces = []
        if type(call) is not tuple:
            with large.joined(arguments, parts) if parts else io.BytesIO(arguments) as file:
                unpickler = Unpickler(file, inputs)
                while type(call) is not tuple:
                    call = unpickler.load()
            namespaces = unpickler.arrivals.namespaces
            if unpickler.arrivals.classes:
                self._latest = None
        mode, inline, args, kwargs = call
        function = inline or function
        callee, made = self._load(function, inputs)

        if self._initialized:
            namespaces = namespaces + made.namespaces
            self._initialized.lend(namespaces)
        try:
            if mode & CHUNK:
                if mode & TIMED and not (is_stateless(callee) or type(callee) is functools.partial):
                    callee = functools.partial(self._call_copy, function, inputs)
                return _run_chunk(callee, args, mode)
            value = callee(*args, **kwargs)
            if type(value) is CoroutineType:
                value = _finish(value)
        finally:
            if self._initialized:
                self._initialized.take_back(namespaces)
        return _pickle_value(value, mode), None

    def _load(self, data: bytes, inputs: Inputs) -> tuple[Callable[..., Any], Arrivals]:
        loaded = self._functions.get(data)
        if loaded is None:
            unpickler = Unpickler(data, inputs)
            loaded = unpickler.load()[1], unpickler.arrivals
            if is_stateless(loaded[0]) and not loaded[1].used_inputs:
                if len(self._functions) >= _KEPT_FUNCTIONS:
                    del self._functions[next(iter(self._functions))]
                self._functions[data] = loaded
        elif loaded[1] is not self._latest:
            loaded[1].refill_classes()
        self._latest = loaded[1]
        return loaded

    def _call_copy(self, function: bytes, inputs: Inputs, *args: object) -> object:
        """Gives an item its own copy of an object, so that results do not depend on chunk sizes."""
        callee, made = self._load(function, inputs)
        if self._initialized:
            self._initialized.lend(made.namespaces)
        return callee(*args)


def _run_chunk(callee: Callable[..., Any], items: Any, mode: int) -> Outcome:
    results: list[object] = []
    failure = None
    star = mode & STAR
    clock = time.perf_counter
    started = clock()
    deadline = started + CHUNK_SECONDS if mode & TIMED else float("inf")
    try:
        for item in items:
            value = callee(*item) if star else callee(item)
            results.append(_finish(value) if type(value) is CoroutineType else value)
            if clock() > deadline:
                break
    except BaseException as error:
        failure = error

    if failure is None:
        timing = [clock() - started] if mode & TIMED else []
        try:
            return _pickle_value(results + timing, mode), None
        except Exception as error:
            failure = error
    for position, value in enumerate(results):
        try:
            Pickler().dumps(value)
        except Exception as error:
            failure = error
            del results[position:]
            break
    return _report(failure, None if mode & RANKS else Pickler().dumps(results))
