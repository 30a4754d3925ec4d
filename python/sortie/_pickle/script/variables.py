"""The globals and class attributes that calls use. Each has a version, which changes with it."""

from __future__ import annotations

import builtins
import itertools
import pickle
import sys
import time
import weakref
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any, Mapping

from ..._node import modules, script
from ..._node.in_place import has_own_generators, is_changeable
from ..._node.large import BUFFER_BYTES
from ..._node.reducers import Reduced
from ..._node.settings import SETTINGS
from .. import owners, source
from ..watch import Watch, is_constant, without_frames

_KEPT_SCOPES = 128
_SILENT_SECONDS = 10
_seconds_spent = 0.0

_versions = itertools.count(1)
_class_numbers: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()


class Variable:
    """One global or class attribute, as it was when it was last looked at."""

    def __init__(self, scope: Mapping[str, Any], key: script.Key, shares_module: bool) -> None:
        """`shares_module` says that calls also run other code from this global's module."""
        self._scope = scope
        self._shares_module = shares_module
        self.key = key
        self.name = key[1]
        self._renew()

    def refresh(self) -> int:
        """Returns the variable's version, which is new if the script has changed the variable."""
        if self._scope.get(self.name, script.Unbound) is not self.value or (
            self.watch and not self._unchanged(self.watch)
        ):
            self._renew()
        return self.version

    def _unchanged(self, watch: Watch) -> bool:
        if type(self.sent) is modules.Imported and not _has(*self.sent, self.value):
            return False
        return _timed(watch, self.name) if watch.size > BUFFER_BYTES else watch.unchanged()

    def _renew(self) -> None:
        self.version = next(_versions)
        self.value: Any = self._scope.get(self.name, script.Unbound)
        #: What is pickled for the variable: its value, or a reference to a module's object.
        self.sent: object = self.value
        self.watch: Watch | None = None
        # IPython adds `display` to the builtins, which a runner does not have.
        if self.value is script.Unbound and self.name == "display":
            self.sent = getattr(builtins, self.name, script.Unbound)
        if is_constant(self.value):
            return
        owner = self._find_owner() if isinstance(self._scope, dict) else None
        if owner and not owners.is_users(owner[0]) and not self._script_changes_library(*owner):
            self.sent = Reduced(modules.module_attribute, *owner)
            return
        self.watch = Watch(self.value)
        if owner is None:
            return
        is_method = isinstance(self.value, (MethodType, BuiltinMethodType))
        # A copy would repeat random numbers, unless the generators are plain attributes, which the
        # runner's own object keeps.
        has_generator = self.watch.has_generator() and not has_own_generators(self.value)
        if self.watch.error or is_method or has_generator:
            self.sent, self.watch = Reduced(modules.module_attribute, *owner), None
        elif owners.is_users(owner[0]) and is_changeable(self.value):
            self.sent = modules.Imported(*owner)

    def _find_owner(self) -> tuple[str, str] | None:
        """Finds the module from which the value was imported."""
        if type(self.value) is FunctionType and self.value.__globals__ is owners.script_globals():
            return None
        if self.key[0] == script.MAIN:
            module, name = source.of_script().imports.get(self.name, ("", None))
            if name and _has(module, name, self.value):
                return module, name
        found = owners.owner_by_name(self.value, self.name)
        if found is None:
            return None
        # A closure that needs nothing else from its module is copied, and so also runs on nodes
        # that lack the module.
        is_own = found == self._scope.get("__name__") and owners.is_users(found)
        return None if is_own and not self._shares_module else (found, self.name)

    def _script_changes_library(self, module: str, name: str) -> bool:
        """Whether the script writes into a library's object, which must then be copied."""
        if self.key[0] != script.MAIN or module.partition(".")[0] in (*SETTINGS, "os", "posix"):
            return False
        return name in source.of_script().written and not owners.is_process_state(type(self.value))

    def check(self, user: str) -> None:
        """Raises an error that names the variable, if the variable cannot be pickled."""
        error = self.watch and self.watch.error
        if error:
            kind = "global" if isinstance(self._scope, dict) else "class attribute"
            raise unpicklable(f"{user} uses the {kind} {self.name!r}", self.value, error)


class Variables:
    """The variables that an executor's calls have used, by the number of their scope."""

    def __init__(self) -> None:
        #: The script's globals that the initializer rebinds. It is no error if they cannot be
        #: pickled.
        self.initialized: frozenset[str] = frozenset()
        #: Set while the initializer is being pickled. Every later call must see what it changes.
        self.is_initializer = False
        self._main: dict[str, Variable] = {}
        self._others: dict[int, dict[str, Variable]] = {}

    def of_scope(self, number: int) -> dict[str, Variable]:
        if number == script.MAIN:
            return self._main
        # The least recently used scope is dropped. If it is used again, its variables get new
        # versions, and so only what calls left in them is lost.
        variables = self._others[number] = self._others.pop(number, {})
        if len(self._others) > _KEPT_SCOPES:
            del self._others[next(iter(self._others))]
        return variables

    def clear(self) -> None:
        self._main.clear()
        self._others.clear()


def class_number(cls: type) -> int:
    """Returns a number that no other class ever gets. It is negative, unlike a namespace's."""
    return _class_numbers.setdefault(cls, -next(_versions))


def unpicklable(what: str, value: object, error: Exception) -> Exception:
    """Returns the error that tells the user which value cannot be sent, and what to do instead."""
    reason = f"{what} (of type {type(value).__name__}), which cannot be sent to another process"
    if "through inheritance" in str(error):
        advice = "make it with a multiprocessing.Manager(), whose objects calls can use"
    else:
        advice = "make it within the call, or in the executor's initializer"
    kind = TypeError if isinstance(error, TypeError) else pickle.PicklingError
    failure = kind(f"{reason}: {error}; {advice}")
    failure.__cause__ = without_frames(error)
    return failure


def _timed(watch: Watch, name: str) -> bool:
    """Checks a large value for changes, and tells the user once if such checks have taken long."""
    global _seconds_spent
    started = time.monotonic()
    unchanged = watch.unchanged()
    before = _seconds_spent
    _seconds_spent += time.monotonic() - started
    if before < _SILENT_SECONDS <= _seconds_spent:
        print(
            f"sortie: each submit reads all of {name!r} to see whether it has changed, which has "
            f"taken {_seconds_spent:.0f} s so far; `map` reads it once, and what the "
            "executor's initializer loads is not read at all",
            file=sys.stderr,
        )
    return unchanged


def _has(module: str, name: str, value: object) -> bool:
    return owners.variables_of(sys.modules.get(module)).get(name) is value
