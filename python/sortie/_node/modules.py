"""Gives a runner's modules what the script did to its own: settings, and changed variables.

sortie/_pickle/state.py is the other end.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import operator
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any, Callable, NamedTuple, Sequence, Tuple, Union, cast

from . import settings
from .pickling import HEAP_TYPE, loads

#: The way from a module to a value. A step in a list is a key, and any other is an attribute.
Path = Tuple[Union[str, int, Tuple[object]], ...]

ABSENT = object()


class Change(NamedTuple):
    """A value that a module has in the script.

    With no path, it is the module's `Setting`. With a path of one number, it is a call that the
    script has made to set something.
    """

    module: str
    path: Path
    version: int
    data: bytes  # it is unpickled late, as that may import the module; empty for a deleted value
    in_place: bool = False  # the script changed the object, and did not put another in its place


class State(NamedTuple):
    """All that the script's modules had at a submit, beyond what importing them gives."""

    number: int
    added_paths: list[str]
    #: The files of the user's modules, for those that the script did not find on its path.
    files: dict[str, str]
    #: How often the script has reloaded each of its own modules.
    reloads: dict[str, int]
    #: The modules that the script had imported before it made its changes.
    imported_first: list[str]
    changes: list[Change]


class Modules:
    """Applies each change once, so that what a call or an initializer sets afterwards stays."""

    def __init__(self) -> None:
        self.number = -1
        self._reloads: dict[str, int] = {}
        self._applied: dict[tuple[str, Path], int] = {}
        self.replaced: dict[tuple[str, Path], object] = {}
        self.wanted: dict[tuple[str, Path], Change] = {}

    def apply(self, state: State) -> None:
        if state.number == self.number:
            return
        sys.path[:0] = [entry for entry in state.added_paths if entry not in sys.path]
        _by_file.add(state.files)
        self._reload(state.reloads)
        for name in state.imported_first:
            with contextlib.suppress(ImportError):  # then no call can use it either
                importlib.import_module(name)
        self.wanted = {(change.module, change.path): change for change in state.changes}
        for key in self.replaced.keys() - self.wanted.keys():  # this call is an earlier one
            _put(*key, self.replaced.pop(key))
            del self._applied[key]
        # A submodule may be loaded long before its package is ready to be used.
        for package in dict.fromkeys(_package_of(change.module) for change in state.changes):
            after_import(package, self._apply_to)
        self.number = state.number

    def _reload(self, reloads: dict[str, int]) -> None:
        for name, count in reloads.items():
            if count > self._reloads.get(name, 0) and name in sys.modules:
                importlib.reload(sys.modules[name])
                self._applied = {key: v for key, v in self._applied.items() if key[0] != name}
                self.replaced = {key: v for key, v in self.replaced.items() if key[0] != name}
            self._reloads[name] = max(count, self._reloads.get(name, 0))

    def _apply_to(self, package: str) -> None:
        for key, change in self.wanted.items():
            module = change.module
            if _package_of(module) != package or self._applied.get(key) == change.version:
                continue
            importlib.import_module(module)
            value: Any = loads(change.data) if change.data else ABSENT
            if change.path and type(change.path[0]) is int:
                value()
            elif not change.path:
                settings.SETTINGS[module].write(sys.modules[module], value)
            elif not (change.in_place and update_in_place(look_up(*key), value)):
                self.replaced.setdefault(key, look_up(*key))
                _put(*key, value)
            self._applied[key] = change.version


def _package_of(module: str) -> str:
    return module.partition(".")[0]


def follow(start: object, path: Path) -> Any:
    found: Any = start
    for step in cast(Any, path):
        found = getattr(found, step) if isinstance(step, str) else found[step[0]]
    return found


def look_up(module: str, path: Path) -> object:
    owner, last = follow(sys.modules[module], path[:-1]), cast(Any, path[-1])
    if isinstance(owner, type) and isinstance(last, str):
        return vars(owner).get(last, ABSENT)
    try:
        return follow(owner, (last,))
    except (AttributeError, LookupError):
        return ABSENT


def _put(module: str, path: Path, value: object) -> None:
    owner, last = follow(sys.modules[module], path[:-1]), cast(Any, path[-1])
    if isinstance(last, str) and value is ABSENT:
        with contextlib.suppress(AttributeError):
            delattr(owner, last)
    elif isinstance(last, str):
        setattr(owner, last, value)
    elif value is ABSENT:
        del owner[last[0]]
    else:
        owner[last[0]] = value


def is_changeable(obj: object) -> bool:
    """Whether `update_in_place` can reach all of an object's state."""
    kind = type(obj)
    if isinstance(obj, (dict, set, list, bytearray, SimpleNamespace)) or kind.__name__ == "ndarray":
        return True
    usual = kind.__reduce_ex__ is object.__reduce_ex__ and kind.__reduce__ is object.__reduce__
    in_python = all(base.__flags__ & HEAP_TYPE for base in kind.__mro__[:-1])
    return (
        usual
        and in_python
        and kind.__basicsize__ <= _Plain.__basicsize__
        and hasattr(obj, "__dict__")
    )


class _Plain:
    """Its instances have a __dict__, and no other state."""


def update_in_place(own: Any, copy: Any) -> bool:
    """Gives an object the content of its copy, so that all who hold it see that. Not all can be."""
    if type(own) is not type(copy) or not is_changeable(own):
        return False
    if own is copy:
        return True
    if isinstance(own, (dict, set)):
        own.clear()
        own.update(copy)
    elif isinstance(own, (list, bytearray)):
        own[:] = copy
    elif type(own).__name__ == "ndarray":
        if (own.shape, own.dtype, own.flags.writeable) != (copy.shape, copy.dtype, True):
            return False
        own[...] = copy
    if isinstance(own, SimpleNamespace):
        update_in_place(vars(own), vars(copy))
    elif hasattr(own, "__dict__"):
        # They share it, as the copy's attributes may refer back to the copy.
        object.__setattr__(own, "__dict__", vars(copy))
    return True


def module_attribute(module: str, name: str) -> object:
    return operator.attrgetter(name)(importlib.import_module(module))


def call_attribute(module: str, name: str, arguments: list[tuple[Any, Any]]) -> None:
    """Calls a module's function, and with more arguments also what that returns."""
    function: Any = module_attribute(module, name)
    for args, keywords in arguments:
        function = function(*args, **keywords)


def import_if_there(module: str) -> None:
    """A module that is being imported now has led here, and needs no second start."""
    if module not in sys.modules:
        with contextlib.suppress(ImportError):
            importlib.import_module(module)


def original(module: str, name: str) -> object:
    """Returns what a library had before the script put something else there."""
    return loaded.replaced.get((module, (name,))) or module_attribute(module, name)


class Imported(NamedTuple):
    """Stands for an object that the script imported from one of its own modules."""

    module: str
    name: str


def resolve(value: object) -> object:
    if type(value) is not Imported:
        return value
    try:
        return module_attribute(value.module, value.name)
    except ImportError:  # a node that lacks the module can do with a copy
        return loads(loaded.wanted[value.module, (value.name,)].data)


def after_import(module: str, action: Callable[[str], None]) -> None:
    """Runs an action once the module is loaded, and does not load it, as no call may need it."""
    if module in sys.modules:
        action(module)
        return
    if _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)
    _watcher.actions.setdefault(module, {})[action] = None


class _ImportWatcher:
    """A finder that has the other finders' loaders tell it when they are done."""

    def __init__(self) -> None:
        self.actions: dict[str, dict[Callable[[str], None], None]] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.actions:
            return None
        for finder in sys.meta_path:
            spec = None if finder is self else finder.find_spec(name, path, target)
            if spec is not None and spec.loader is not None:
                spec.loader = _TellingLoader(spec.loader, functools.partial(self._loaded, name))  # type: ignore[assignment]
                return spec
        return None

    def _loaded(self, name: str) -> None:
        for action in self.actions.pop(name, ()):
            action(name)


class _TellingLoader:
    def __init__(self, loader: Any, tell: Callable[[], None]) -> None:
        self._loader = loader
        self._tell = tell

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._tell()


class _FileFinder:
    """The last finder, for modules that the script has loaded from their files."""

    def __init__(self) -> None:
        self._files: dict[str, str] = {}

    def add(self, files: dict[str, str]) -> None:
        self._files.update(files)
        if self._files and self not in sys.meta_path:
            sys.meta_path.append(self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        file = self._files.get(name, "")
        return importlib.util.spec_from_file_location(name, file) if os.path.isfile(file) else None


_watcher = _ImportWatcher()
_by_file = _FileFinder()
#: The modules of this runner.
loaded = Modules()
