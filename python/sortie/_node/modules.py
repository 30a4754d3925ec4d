"""Gives a runner's modules the settings and the changed variables that the script's have.

_pickle/modules/state.py is the other end.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib
import operator
import sys
from types import ModuleType
from typing import Any, Iterator, NamedTuple, Tuple, Union, cast

from . import imports, travelled, user_code
from .in_place import is_changeable, merged, update_in_place
from .packages import Package
from .pickling import fingerprint, loads
from .reducers import LRU_CACHE
from .settings import SETTINGS

#: The path from a module to a value. Each link is an attribute's name, a tuple that holds one key,
#: or an empty tuple for a call.
Path = Tuple[Union[str, Tuple[object, ...]], ...]
Key = Tuple[str, Path]

ABSENT = object()

# The kinds of change.
SETTING = "setting"  # the module's `Setting`; the path is empty
CALL = "call"  # repeats a call of the script; the path is only an id
PUT = "put"  # replaces a value, or without data deletes it
UPDATE = "update"  # gives an object new content
MERGE = "merge"  # gives an object what could be sent of the script's object


class Change(NamedTuple):
    kind: str
    module: str
    path: Path
    version: int
    data: bytes  # a pickle, which is loaded late because that may import the module


class State(NamedTuple):
    """All that the script's modules had at a submit, beyond what importing them gives."""

    number: int
    added_paths: list[str]
    #: The user's own modules that calls can reach.
    code: dict[str, user_code.UserCode]
    #: Those of them that the script had imported before it made its changes.
    imported_first: list[str]
    changes: list[Change]
    #: The user's modules and packages themselves. None if all nodes were to see the script's files.
    packages: dict[str, Package] | None
    #: If they are not sent, the modules that the script has imported of each of them.
    imported_by_package: dict[str, list[str]]


class Modules:
    """Applies each change once, so that what a call sets stays until the script's next change."""

    def __init__(self) -> None:
        self.number = -1
        self.wanted: dict[Key, Change] = {}
        #: The original values in the places that were changed.
        self.replaced: dict[Key, object] = {}
        self._code: dict[str, user_code.UserCode] = {}
        self._applied: dict[Key, int] = {}
        self._pinned: set[Key] = set()
        self._is_importing = False

    def apply(self, state: State) -> bool:
        """Applies a state, and reports whether what earlier calls cached may now be wrong."""
        sys.path[:0] = [entry for entry in state.added_paths if entry not in sys.path]
        travelled.take(state.packages, state.imported_by_package, state.number)
        wanted = {(change.module, change.path): change for change in state.changes}
        is_outdated = self.number >= 0 and any(
            self._matters(wanted.get(key), self.wanted.get(key)) for key in {*wanted, *self.wanted}
        )
        self.wanted = wanted
        is_outdated |= self._take_code(state.code)
        for name in state.imported_first:
            import_if_there(name)  # if it is missing, no call can use it either
        # A change is undone for a call that was submitted before the change.
        for key in self.replaced.keys() - self.wanted.keys():
            _put(*key, self.replaced.pop(key))
            self._applied.pop(key, None)
        if is_outdated:
            self._forget_calls()
        # A change waits for the whole package, which may be ready long after a submodule is loaded.
        for package in dict.fromkeys(_package_of(module) for module, _ in self.wanted):
            imports.after_import(package, self._apply_to)
        self.number = state.number
        return is_outdated

    def _matters(self, new: Change | None, old: Change | None) -> bool:
        change = new or old
        if change is None or (new and old and new.version == old.version):
            return False
        if change.kind == SETTING:
            return bool(new and old) and SETTINGS[change.module].changes_results
        return change.module in sys.modules

    def _take_code(self, code: dict[str, user_code.UserCode]) -> bool:
        """Notes the code of the user's modules, and reports whether it has reloaded any."""
        reloaded = False
        for name, new in code.items():
            reloads = self._code[name].reloads if name in self._code else 0
            if new.reloads >= reloads:
                self._code[name] = new
                file = "" if travelled.is_unseen(name) else new.file
                imports.take_over(name, file, self._execute)
            if new.reloads > reloads and name in sys.modules:
                self._applied = {key: v for key, v in self._applied.items() if key[0] != name}
                self.replaced = {key: v for key, v in self.replaced.items() if key[0] != name}
                importlib.reload(sys.modules[name])
                reloaded = True
        return reloaded

    def _forget_calls(self) -> None:
        """Empties the caches in the user's modules, which calls have filled using older values."""
        for key in self._applied.keys() - self._pinned:
            if self._is_users_value(key):
                del self._applied[key]
        for name in self._code.keys() & sys.modules.keys():
            values = list(vars(sys.modules[name]).values())
            classes = [
                each for each in values if isinstance(each, type) and each.__module__ == name
            ]
            for value in [*values, *(method for cls in classes for method in vars(cls).values())]:
                # A function such as `get_settings` holds the script's object, which must stay.
                if type(value) is LRU_CACHE and (name, (value.__name__, ())) not in self.wanted:
                    value.cache_clear()

    def _is_users_value(self, key: Key) -> bool:
        return key[0] in self._code and key in self.wanted and self.wanted[key].kind != CALL

    def _apply_to(self, package: str) -> None:
        for key, change in self.wanted.items():
            if _package_of(change.module) == package and self._applied.get(key) != change.version:
                importlib.import_module(change.module)
                self._apply_change(change)

    def _apply_change(self, change: Change) -> None:
        key = change.module, change.path
        if self._applied.get(key) == change.version:  # importing the module has applied it already
            return
        value: Any = loads(change.data) if change.data else ABSENT
        if change.kind == CALL:
            value()
        elif change.kind == SETTING:
            SETTINGS[change.module].write(sys.modules[change.module], value)
        elif change.kind == MERGE:
            self._merge(key, value)
        # The result of a call, or an item of a tuple, can be updated but not replaced.
        elif change.kind == PUT or (
            not update_in_place(look_up(*key), value) and isinstance(change.path[-1], str)
        ):
            self.replaced.setdefault(key, look_up(*key))
            _put(*key, value)
        self._applied[key] = change.version

    def _merge(self, key: Key, sent: object) -> None:
        own = look_up(*key)
        value = own if own is ABSENT else merged(own, sent)
        if value is not own and isinstance(key[1][-1], str):
            self.replaced.setdefault(key, own)
            _put(*key, value)

    def _execute(self, module: ModuleType, loader: Any) -> None:
        name = module.__name__

        def take(variable: str) -> None:
            if (name, (variable,)) in self.wanted:
                self._apply_change(self.wanted[name, (variable,)])

        code = self._code[name]
        travelled.check_not_outdated(module, code)
        undoing = contextlib.nullcontext() if self._is_importing else self._undoing_effects()
        with undoing, user_code.import_context(code), self._earlier_values(code):
            user_code.execute(module, loader, code, take)

    @contextlib.contextmanager
    def _earlier_values(self, code: user_code.UserCode) -> Iterator[None]:
        """Lets an import see other modules' variables as they were at the script's own import."""
        with contextlib.ExitStack() as undo:
            for (module, name), data in code.variables.items():
                key: Key = module, (name,)
                if key not in self.wanted or self.wanted[key].kind == MERGE:
                    continue
                importlib.import_module(module)
                own = look_up(*key)
                earlier = loads(data)
                is_in_place = self.wanted[key].kind == UPDATE and is_changeable(own)
                content = copy.copy(own) if is_in_place else None
                if is_in_place and update_in_place(own, earlier):
                    restore: Any = functools.partial(update_in_place, own, content)
                else:
                    self.replaced.setdefault(key, own)
                    _put(*key, earlier)
                    restore = functools.partial(_put, *key, own)
                # If the script's value has not been applied yet, it will be. If it has, the current
                # value is put back, since an initializer may have changed it.
                if key in self._applied:
                    undo.callback(restore)
            yield

    @contextlib.contextmanager
    def _undoing_effects(self) -> Iterator[None]:
        """Undoes what an import does to libraries and to the environment.

        The script's own import did the same, and the script may have changed those things
        afterwards.
        """
        before = self._read_libraries()
        self._is_importing = True
        try:
            with user_code.keeping_environment(), user_code.keeping_generators():
                yield
        finally:
            self._is_importing = False
        for key, value in self._read_libraries().items():
            if key not in before or before[key] != value:
                self._applied.pop(key, None)
                self._apply_change(self.wanted[key])

    def _read_libraries(self) -> dict[Key, object]:
        found: dict[Key, object] = {}
        for (module, path), change in self.wanted.items():
            if module in self._code or not imports.is_loaded(_package_of(module)):
                continue
            if change.kind == SETTING:
                found[module, path] = SETTINGS[module].read(sys.modules[module])
            elif change.kind == PUT and module in sys.modules:
                found[module, path] = fingerprint(look_up(module, path))
        return found

    @contextlib.contextmanager
    def pinning_changes(self) -> Iterator[None]:
        """Protects what an initializer sets or changes in the user's modules from later resets."""
        before = self._read_users()
        yield
        self._pinned.update(key for key, v in self._read_users().items() if before.get(key) != v)

    def _read_users(self) -> dict[Key, object]:
        values = {key: look_up(*key) for key in self._applied if self._is_users_value(key)}
        return {
            key: (id(value), fingerprint(value, inherits=True)) for key, value in values.items()
        }


def _package_of(module: str) -> str:
    return module.partition(".")[0]


def follow(start: object, path: Path) -> Any:
    found: Any = start
    for link in cast(Any, path):
        if isinstance(link, str):
            found = getattr(found, link)
        else:
            found = found[link[0]] if link else found()
    return found


def look_up(module: str, path: Path) -> object:
    owner, last = follow(sys.modules[module], path[:-1]), cast(Any, path[-1])
    if isinstance(owner, type) and isinstance(last, str):
        return vars(owner).get(last, ABSENT)
    try:
        return follow(owner, (last,))
    except (AttributeError, LookupError, ValueError):
        return ABSENT


def _put(module: str, path: Path, value: object) -> None:
    owner, last = follow(sys.modules[module], path[:-1]), cast(Any, path[-1])
    if isinstance(last, str) and value is ABSENT:
        with contextlib.suppress(AttributeError):
            delattr(owner, last)
    elif isinstance(last, str):
        setattr(owner, last, value)
    elif value is ABSENT:
        with contextlib.suppress(KeyError):
            del owner[last[0]]
    else:
        owner[last[0]] = value


def module_attribute(module: str, name: str) -> object:
    return operator.attrgetter(name)(importlib.import_module(module))


def call_attribute(module: str, name: str, arguments: list[tuple[Any, Any]]) -> None:
    """Calls a module's function. Each further entry of `arguments` calls the previous result."""
    function: Any = module_attribute(module, name)
    for args, keywords in arguments:
        function = function(*args, **keywords)


def import_if_there(module: str) -> None:
    """Imports a module if the node has it, unless the module's own import has led here."""
    if module not in sys.modules:
        with contextlib.suppress(ImportError):
            importlib.import_module(module)


def original(module: str, name: str) -> object:
    """Returns what a library had under a name before the script replaced it."""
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
    except ImportError:  # a node that lacks the module uses a copy
        return loads(loaded.wanted[value.module, (value.name,)].data)


#: The modules of this runner.
loaded = Modules()
