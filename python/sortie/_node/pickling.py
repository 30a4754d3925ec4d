"""The pickler and unpickler that both the script and its runners use."""

from __future__ import annotations

import functools
import importlib
import io
import os
import pickle
import sys
import weakref
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import IO, Any, Callable, Iterable, List, Sequence, Union

import cloudpickle

from . import c_libraries, classes, large, reducers
from .hand_over import Kept

#: The values of each input of a call, one for each rank. Each is a pickle, the path of a large
#: pickle, or a value that the runner has kept.
Inputs = Sequence[List[Union[bytes, str, Kept]]]

PROTOCOL = 5
SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
#: The flag of a class that was made at run time, as by a `class` statement.
HEAP_TYPE = 1 << 9

# Unpickling stops at the end of a pickle, so a mark may follow. The mark tells the reader that the
# value came from an MPI rank, and so belongs in a list even if there is only one rank.
RANK_MARK = b"R"

# A shorter pickle has no room for the name of a function that the Unpickler replaces.
_PLAIN_BYTES = 32
_SEARCHED_BYTES = 4096
_FLAT_ITEMS = 64
_PACKAGES = ("sortie._node.", "_sortie.")
_HELPER_MODULES = frozenset({"cloudpickle.cloudpickle", "sortie._node.script"})
# Results in a cluster directory of format 1 name these functions in these modules.
_FORMAT_1_MODULES = ("_sortie_payload", "sortie._node.payload")
_FORMAT_1_NAMES = {"cached_function": "reducers", "bare_exception": "errors", "Skipped": "pickling"}

#: The script's classes that have been sent, by cloudpickle's id. Unpickling a copy of such a class
#: must not alter the class.
script_classes: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Adds sortie's reducers to cloudpickle's, and writes without copying what is large."""

    #: Whether it pickles something that a forked process would inherit, such as a global.
    inherits = False

    def __init__(self, buffer_callback: Callable[[Any], bool] | None = None) -> None:
        self._written: list[Any] = []
        self._cells: dict[int, tuple[object, object]] = {}
        super().__init__(SimpleNamespace(write=self._written.append), PROTOCOL, buffer_callback)

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is FunctionType:
            return self.reduce_function(obj)
        if issubclass(kind, type):
            return self.reduce_class(obj)
        reduce = reducers.reducer_for(kind, self.inherits)
        return reduce(obj) if reduce else NotImplemented

    def reduce_function(self, function: FunctionType) -> Any:
        # A function of the script is always copied, even if it has taken the name of a library's.
        in_script = function.__globals__ is vars(sys.modules["__main__"])
        if not in_script and reducers.is_importable(function):
            return NotImplemented
        reduction = self._dynamic_function_reduce(classes.with_annotations(function))
        if not function.__closure__:
            return reduction
        # Two closures may share a variable, but cloudpickle would give each its own cell.
        make, (*args, empty_cells), *rest = reduction
        pairs = zip(function.__closure__, empty_cells)
        cells = tuple(self._cells.setdefault(id(pair[0]), pair)[1] for pair in pairs)
        return (make, (*args, cells), *rest)

    def reduce_class(self, cls: type) -> Any:
        reduction = super().reducer_override(cls)
        if not is_copy(reduction):
            return reduction
        if not cls.__flags__ & HEAP_TYPE:
            raise pickle.PicklingError(f"the built-in class {cls.__name__} cannot be found by name")
        made_on_demand = c_libraries.reduce_type(cls)
        is_ordinary = made_on_demand is NotImplemented
        return classes.completed(cls, reduction) if is_ordinary else made_on_demand

    def pieces(self, obj: object) -> list[large.Piece]:
        """Pickles obj without copying large buffers. The pickle may refer to earlier pickles."""
        self.dump(obj)
        # Each write is a frame, or else the memory of a large object.
        pieces = [
            each.raw() if type(each) is pickle.PickleBuffer else each for each in self._written
        ]
        self._written.clear()
        return pieces

    def dumps(self, obj: object) -> bytes:
        return b"".join(self.pieces(obj))

    def start_afresh(self) -> None:
        """Makes the next pickle independent of earlier ones. This is faster than a new pickler."""
        self.clear_memo()
        self._written.clear()
        self._cells.clear()
        self.globals_ref.clear()


def is_helper(obj: Any) -> bool:
    """Whether a function only rebuilds other objects, as most functions in a pickle do."""
    return type(obj) is FunctionType and obj.__module__ in _HELPER_MODULES


def is_copy(reduction: Any) -> bool:
    """Whether a function or class is pickled by value. Only then does its reduction have state."""
    return reduction is not NotImplemented and len(reduction) > 2


def class_id(reduction: Any) -> str:
    """Returns the id by which cloudpickle knows a class in every process."""
    return str(reduction[1][-2])


class Fingerprinter(Pickler):
    """Makes pickles that are only compared, never loaded. Code is written as its identity."""

    def reducer_override(self, obj: Any) -> Any:
        if obj is int:  # `by_identity` itself uses it
            return NotImplemented
        if issubclass(type(obj), (type, FunctionType, ModuleType, CodeType)):
            return by_identity(obj)
        return super().reducer_override(obj)


def by_identity(obj: object) -> Any:
    """A reducer for a `Fingerprinter`, which leaves out the object's content."""
    return int, (id(obj),)


def fingerprint(obj: object, inherits: bool = False) -> bytes | None:
    """Returns bytes that change when the data in obj does, or None if it cannot be pickled."""
    pickler = Fingerprinter()
    pickler.inherits = inherits
    try:
        return pickler.dumps(obj)
    except Exception:
        return None


def unchanging_types() -> frozenset[type]:
    """Returns the types of numbers and strings, whose objects can be shared without a copy."""
    return _with_numpy_numbers() if "numpy" in sys.modules else SCALARS


def flat_copy(value: Any, unchanging: frozenset[type]) -> Any:
    """Copies a short tuple, list or dict of numbers and strings, which is faster than pickling.

    Returns None for anything else.
    """
    kind = type(value)
    if kind not in (tuple, list, dict) or len(value) > _FLAT_ITEMS:
        return None
    if kind is dict and not unchanging.issuperset(map(type, value.values())):
        return None
    return kind(value) if unchanging.issuperset(map(type, value)) else None


@functools.lru_cache(maxsize=None)
def _with_numpy_numbers() -> frozenset[type]:
    numpy = importlib.import_module("numpy")
    codes = numpy.typecodes["AllInteger"] + numpy.typecodes["AllFloat"] + "?"
    return SCALARS.union(numpy.dtype(code).type for code in codes)


class _EitherCopy(type):
    def __instancecheck__(cls, instance: object) -> bool:
        """Accepts both copies of the class. A call that imports sortie has this module twice."""
        kind = type(instance)
        return kind.__module__.startswith(_PACKAGES) and kind.__name__ == cls.__name__


class Skipped(metaclass=_EitherCopy):
    """The result of a call that did not run, because all the paths that it `creates` existed."""

    def __repr__(self) -> str:
        return "sortie.Skipped()"

    def __bool__(self) -> bool:
        raise TypeError(
            "the call was skipped, as what it creates exists, so it has no value; read its files"
        )


def input_value(position: int) -> object:
    """Stands in a pickle for the value of a future. `Unpickler` supplies the real function."""
    raise pickle.UnpicklingError("this pickle needs the values of its call's inputs")


def input_source(position: int) -> object:
    """Is like `input_value`, but stands for the input's pickle or its path."""
    raise pickle.UnpicklingError("this pickle needs the values of its call's inputs")


def after(_: object, value: object) -> object:
    """Returns `value`.

    A pickle uses this to load the first argument, for its effect, beforehand.
    """
    return value


def script_class(identity: str, data: bytes = b"") -> type:
    """Returns a class of the script. `data` is its pickle, for a process that lacks the class."""
    return script_classes.get(identity) or loads(data)


def script_function(name: str, code: CodeType, data: bytes) -> object:
    """Returns the script's own function of that name, or a copy in a process that lacks it."""
    own = vars(sys.modules["__main__"]).get(name)
    return own if type(own) is FunctionType and own.__code__ == code else loads(data)


class Unpickler(pickle.Unpickler):
    """Supplies a call's inputs, and finds this package as either `sortie._node` or `_sortie`."""

    def __init__(
        self, data: bytes | IO[bytes], inputs: Inputs = (), buffers: Iterable[Any] = ()
    ) -> None:
        super().__init__(io.BytesIO(data) if isinstance(data, bytes) else data, buffers=buffers)
        #: The functions to use in place of this package's placeholders, by name.
        self.supplied: dict[str, Callable[..., object]] = {}
        if inputs:
            self.supplied["input_value"] = functools.partial(_load_input, inputs)
            self.supplied["input_source"] = lambda position: inputs[position][0]

    def find_class(self, module: str, name: str) -> Any:
        if module in _FORMAT_1_MODULES and name in _FORMAT_1_NAMES:
            return _find_here(_FORMAT_1_NAMES[name], name)
        if module.startswith(_PACKAGES):
            return self.supplied.get(name) or _find_here(_within_package(module), name)
        found = super().find_class(module, name)
        if module.startswith("cloudpickle."):
            if name.startswith("_make_skeleton_"):
                return functools.partial(_make_class, found)
            if name == "_class_setstate":
                return functools.partial(fill_copy, found)
        return found


def _within_package(module: str) -> str:
    return module.partition("_node." if module.startswith("sortie.") else ".")[2]


@functools.lru_cache(maxsize=None)
def _find_here(module: str, name: str) -> Any:
    return getattr(importlib.import_module(f".{module}", __package__), name)


def _make_class(make: Callable[..., type], *args: Any) -> type:
    # cloudpickle would make a second class and then drop it, which the class's bases would notice.
    return script_classes.get(args[-2]) or make(*args)


def fill_copy(fill: Callable[[type, Any], object], cls: type, state: Any) -> None:
    if not is_script_class(cls):
        fill(cls, state)


def is_script_class(cls: type) -> bool:
    return any(cls is known for known in list(script_classes.values()))


def _load_input(inputs: Inputs, position: int) -> object:
    values = inputs[position]
    if not values:  # the input's call was skipped
        return Skipped()
    return load_values(list(map(_as_value, values)), mapped=True)


def _as_value(value: bytes | str | Kept) -> large.Value | str:
    if isinstance(value, Kept):
        return value.take()
    return (value, ()) if isinstance(value, bytes) else value


def load_values(values: Sequence[large.Value | str], mapped: bool = False) -> object:
    """Unpickles what a call returned, or the list of what its ranks did. A string is a path.

    Only a file on this node may be mapped, as a file server can take its pages away.
    """
    loaded = []
    for value in values:
        file, buffers = large.open_value(value, mapped)
        with file:
            loaded.append(Unpickler(file, buffers=buffers).load())
            file.seek(-len(RANK_MARK), os.SEEK_END)
            of_ranks = file.read() == RANK_MARK
    return loaded if of_ranks else loaded[0]


def loads(data: bytes) -> Any:
    return pickle.loads(data) if is_plain(data) else Unpickler(data).load()


def is_plain(data: bytes) -> bool:
    """Whether a pickle needs nothing of `Unpickler`, so that the faster `pickle.loads` will do."""
    return len(data) < _PLAIN_BYTES or (
        len(data) < _SEARCHED_BYTES and b"cloudpickle" not in data and b"sortie" not in data
    )
