"""Hashes a value, with all the code and the variables that it reaches."""

from __future__ import annotations

import collections
import concurrent.futures
import functools
import hashlib
import itertools
import marshal
import os
import pickle
import sys
from types import CodeType, FunctionType, ModuleType
from typing import Any, Callable, Iterable, Sequence, Tuple

from ..._node import arrays, reducers
from ..._node.pickling import HEAP_TYPE, PROTOCOL, SCALARS, Pickler
from .. import owners, watch
from ..script.names import Names, names_in
from . import definitions
from .mentions import MOST_PATHS, Mentions, is_path
from .module_files import is_own

#: Returns the value that a future counts as.
FutureMarker = Callable[["concurrent.futures.Future[Any]"], object]
# An object's own bytes, and the objects that it holds.
_Node = Tuple[Any, Sequence[object]]

# This version of marshal writes equal values alike, whichever of them are the same object.
_MARSHAL_VERSION = 2
# A longer sequence is data, whose strings are not the names of environment variables.
_SHORT = 16
# The members of a set are put in order by what this many objects of each hold.
_SORTING_OBJECTS = 64
_UNCHANGING_PACKAGES = ("datetime", "decimal", "fractions", "pathlib", "re", "uuid")
_UNCHANGING_CLASSES = frozenset({"numpy.generic", "numpy.dtype", "builtins.range"})


class TooLargeError(Exception):
    """A walk has met more objects than it was allowed."""


class Walk:
    """The digest of some values, as named parts, so that a message can say which part differs.

    It counts whether two references lead to one object only if that object can change.
    """

    def __init__(self, mark_future: FutureMarker, most_objects: int = sys.maxsize) -> None:
        #: What each part is, in the user's words, with its digest.
        self.parts: list[tuple[str, str]] = []
        #: The modules that the values come from, or that their code imports.
        self.modules: set[str] = set()
        #: The names in the code, the words in its strings, and the short strings in the data.
        self.words: set[str] = set()
        #: The classes that travel by value, in an order that is the same for equal digests.
        self.classes: list[type] = []
        #: The modules that the code imports after it has changed `sys.path`.
        self.off_path: set[str] = set()
        #: The futures among the values.
        self.futures: list[Any] = []
        #: The name of the function, if that is what it has hashed.
        self.name = ""
        self.mentions = Mentions()
        self._mark_future = mark_future
        self._objects_left = most_objects
        self._waiting: collections.deque[tuple[str, object]] = collections.deque()
        # Each entry holds its object, so that no other object can get the id.
        self._seen: dict[int, tuple[int, object]] = {}
        self._variables: dict[tuple[int, str], int] = {}
        self._namespaces: dict[str, dict[str, Any]] = {}
        self._names: set[str] = set()
        self._copied: object = None
        self._is_sorting = False

    def add(self, label: str, value: object, *, is_copied: bool = False) -> None:
        """With `is_copied`, the value counts by its content even if it is a module's generator."""
        self._copied = value if is_copied else None
        self._waiting.append((label, value))
        while self._waiting:
            label, value = self._waiting.popleft()
            self.parts.append((label, self._hash(value)))
            if not self._waiting:
                self._add_attributes()
        self._copied = None

    def finish(self) -> Walk:
        """Lets go of the values."""
        self._seen.clear()
        self._namespaces.clear()
        return self

    @functools.cached_property
    def _dispatch_table(self) -> Any:
        return Pickler().dispatch_table

    def _add_attributes(self) -> None:
        """Adds those variables of the user's modules that the code may use as attributes."""
        is_dynamic = not self._names.isdisjoint(("getattr", "vars"))
        for namespace in list(self._namespaces.values()):
            for name, value in sorted(namespace.items(), key=lambda item: item[0]):
                is_named = name in self._names and not name.startswith("__")
                if is_named or (is_dynamic and type(value) is ModuleType):
                    self._variable(namespace, name)

    def _hash(self, value: object, most: int = -1) -> str:
        """Uses a stack of its own, because a linked structure may be deeper than Python's stack."""
        sha256 = hashlib.sha256()
        stack = [value]
        while stack and most:
            data, held = self._take_apart(stack.pop())
            sha256.update(b"%d %d " % (len(data), len(held)))
            sha256.update(data)
            stack += reversed(held)
            most -= 1
            self._objects_left -= 1
            if self._objects_left < 0:
                raise TooLargeError
        return sha256.hexdigest()

    def _take_apart(self, obj: Any) -> _Node:
        kind = type(obj)
        if kind in SCALARS:
            if kind is str:
                self.mentions.note_text(obj)
                if len(obj) < 256:
                    self.words.add(obj)
            return marshal.dumps(obj, _MARSHAL_VERSION), ()
        if kind is tuple:
            return self._sequence(obj)
        if kind is frozenset:
            return b"frozenset", self._sorted(obj)
        if kind is pickle.PickleBuffer:
            return b"buffer", [_Bytes(obj.raw())]
        if kind is _Bytes:
            return obj.content, ()
        if kind is CodeType:
            digest, words, texts = _code_digest(obj)
            self.words |= words
            self.mentions.texts |= texts
            return digest, ()
        if not _is_unchanging(kind):
            if id(obj) in self._seen:
                return b"seen %d" % self._seen[id(obj)][0], ()
            self._seen[id(obj)] = len(self._seen), obj
        if kind is list:
            return self._sequence(obj)
        if kind is dict:
            self.mentions.note_dict(obj)
            return b"dict", (tuple(obj), tuple(obj.values()))
        if kind is set:
            return b"set", self._sorted(obj)
        if kind is bytearray:
            return b"bytearray", [_Bytes(obj)]
        return self._object(obj)

    def _sequence(self, items: Any) -> _Node:
        if len(items) > _SHORT and SCALARS.issuperset(map(type, items)):
            for item in items if len(items) <= MOST_PATHS else ():
                if type(item) is str:
                    self.mentions.note_text(item)
            return marshal.dumps(items, _MARSHAL_VERSION), ()
        return type(items).__name__.encode(), items

    def _sorted(self, members: Any) -> Sequence[object]:
        """Orders a set. Members that look alike stay in any order, which can only cost a match."""
        if SCALARS.issuperset(map(type, members)):
            return [tuple(sorted(members, key=lambda each: marshal.dumps(each, _MARSHAL_VERSION)))]
        if self._is_sorting:
            return [len(members)]
        return sorted(members, key=self._sorting_key)

    def _sorting_key(self, member: object) -> str:
        walk = Walk(self._mark_future)
        walk._is_sorting = True
        return walk._hash(member, _SORTING_OBJECTS)

    def _object(self, obj: Any) -> _Node:
        kind = type(obj)
        if issubclass(kind, ModuleType):
            return self._module(obj)
        if kind is FunctionType or kind is reducers.LRU_CACHE or issubclass(kind, type):
            return self._definition(obj)
        if issubclass(kind, concurrent.futures.Future):
            self.futures.append(obj)
            return b"future", [self._mark_future(obj)]
        if issubclass(kind, (set, frozenset)):
            return b"set", [kind, getattr(obj, "__dict__", None), *self._sorted(obj)]
        if is_path(kind):  # its pickle would show its parts as if each were a path
            self.mentions.note_path(obj)
            self.words.update([str(obj), *obj.parts])
            return b"path " + os.fsencode(obj), [kind]
        owner = owners.is_process_state(kind) and owners.owner_of_state(obj)
        if owner and obj is not self._copied:
            return self._by_name(*owner)
        content = _steady_content(obj)
        if content is not None:
            return b"content", content
        try:
            return self._reduced(obj)
        except MemoryError:
            raise
        except Exception:
            # It cannot be sent either, so the call fails, or its process makes its own object.
            return b"unsent", [kind]

    def _by_name(self, module: object, name: str) -> _Node:
        self.modules.add(str(module))
        self.words.add(name)
        return f"name {module} {name}".encode(), ()

    def _module(self, module: ModuleType) -> _Node:
        namespace = owners.variables_of(module)
        name = str(namespace.get("__name__"))
        is_importable = sys.modules.get(name) is module
        if is_own(name) or not is_importable or not namespace.get("__file__"):
            self._namespaces[name] = namespace
        if not is_importable:  # a copy of it travels
            return b"module", [(k, v) for k, v in namespace.items() if not k.startswith("__")]
        if name in sys.builtin_module_names:
            self._namespaces.pop(name, None)
        return self._by_name(name, "")

    def _definition(self, obj: Any) -> _Node:
        home = str(getattr(obj, "__module__", ""))
        is_class = isinstance(obj, type)
        if is_class:
            is_by_name = not obj.__flags__ & HEAP_TYPE or reducers.is_importable(obj)
        else:
            is_by_name = watch.is_by_name(obj)
        if is_by_name and not is_own(home):
            return self._by_name(home, obj.__qualname__)
        self.modules.add(home)
        if self._is_sorting:
            return b"definition", [getattr(obj, "__qualname__", "")]
        if is_class:
            self.classes += [] if is_by_name else [obj]
            return b"class", [home, *definitions.of_class(obj)]
        if type(obj) is not FunctionType:
            return b"cached", [obj.__wrapped__]
        return b"function", [self._globals_of(obj), *definitions.of_function(obj)]

    def _globals_of(self, function: FunctionType) -> tuple[object, ...]:
        """Has each global of a function hashed as a part, and returns the parts' numbers."""
        namespace, names = function.__globals__, names_in(function.__code__)
        home = str(namespace.get("__name__"))
        self.modules.add(home)
        if owners.variables_of(sys.modules.get(home)) is namespace and not is_own(home):
            return (home,)  # a library has made the function, as a decorator does
        self._note_names(names, str(namespace.get("__package__") or ""))
        if function.__code__.co_filename != "<string>":  # a dataclass's own methods name each field
            self.mentions.used_keys |= names.all | names.words
        used = [*names.globals, *sorted(names.in_expressions())]
        if "__file__" in names.all:
            used.append("__file__")
        if names.looks_up_globals() and namespace is owners.script_globals():
            hidden = ("In", "Out") if "_ih" in namespace else ()
            used += sorted(name for name in namespace if name[0] != "_" and name not in hidden)
        return tuple((name, self._variable(namespace, name)) for name in used if name in namespace)

    def _note_names(self, names: Names, package: str) -> None:
        self._names |= names.all
        self.words |= names.all | names.words
        if {"sys", "path"} <= names.all and not names.all.isdisjoint(
            ("insert", "append", "extend")
        ):
            self.off_path |= names.imports - {""}
        # The code does not show which names were imported from a module, nor whether relatively.
        for module in names.imports:
            for full in filter(None, {module, ".".join(filter(None, [package, module]))}):
                self.modules.update([full, *(f"{full}.{name}" for name in names.all)])

    def _variable(self, namespace: dict[str, Any], name: str) -> int:
        key = id(namespace), name
        if key not in self._variables:
            self._variables[key] = len(self._variables)
            home = namespace.get("__name__")
            label = repr(name if home == "__main__" else f"{home}.{name}")
            self._waiting.append((label, (name, namespace[name])))
        return self._variables[key]

    def _reduced(self, obj: Any) -> _Node:
        """Takes an object apart as its pickle would."""
        kind = type(obj)
        if watch.is_pickled_by_name(obj):
            return b"object", [kind, getattr(obj, "__dict__", None)]
        reduce = reducers.reducer_for(kind, inherits=True)
        reduction = reduce(obj) if reduce else NotImplemented
        stamps: Iterable[object] = ()
        if reduction is NotImplemented:
            reduce = self._dispatch_table.get(kind)
            reduction = reduce(obj) if reduce else obj.__reduce_ex__(PROTOCOL)
        else:
            stamps = _stamps(reduction[1])
        if isinstance(reduction, str):
            return self._by_name(getattr(obj, "__module__", None) or kind.__module__, reduction)
        make, args, state, items, pairs = itertools.islice(
            itertools.chain(reduction, itertools.repeat(None)), 5
        )
        return b"object", [make, args, state, tuple(items or ()), tuple(pairs or ()), *stamps]


class _Bytes:
    """Memory that is hashed where it is."""

    def __init__(self, content: bytearray | memoryview) -> None:
        self.content = content


@reducers.by_type
def _is_unchanging(kind: type) -> bool:
    is_value = kind.__module__.partition(".")[0] in _UNCHANGING_PACKAGES
    return is_value or not _UNCHANGING_CLASSES.isdisjoint(reducers.class_names(kind))


@functools.lru_cache(maxsize=4096)
def _code_digest(code: CodeType) -> tuple[bytes, set[str], set[str]]:
    """Also returns the short strings in the code, and those that may name files."""
    walk = Walk(repr)
    digest = b"code " + walk._hash(definitions.of_code(code)).encode()
    return digest, walk.words, walk.mentions.texts


def _steady_content(obj: Any) -> Sequence[object] | None:
    """Returns what stands for an object whose pickle holds an address or a random id."""
    names = reducers.class_names(type(obj))
    if "torch.Tensor" in names:
        return arrays.content_of_tensor(obj)
    if "numba.Dispatcher" in names:
        is_lazy = getattr(obj, "_can_compile", True)  # otherwise the user has given its types
        return [obj.py_func, obj.targetoptions, "" if is_lazy else repr(obj.signatures)]
    if "typing.TypeVar" in names:
        return [obj.__name__, obj.__bound__, obj.__constraints__]
    return None


def _stamps(args: tuple[object, ...]) -> list[object]:
    """Gives the size and time of the file behind an object that a runner opens by its path."""
    flat = [each for arg in args for each in (arg if type(arg) is tuple else [arg])]
    paths = [each for each in flat if type(each) is str and os.path.isabs(each)]
    return [
        (stat.st_size, stat.st_mtime_ns) for stat in map(os.stat, filter(os.path.isfile, paths))
    ]
