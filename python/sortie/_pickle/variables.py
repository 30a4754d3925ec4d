"""The globals and class attributes that calls use, each with a version that counts its changes."""

from __future__ import annotations

import builtins
import itertools
import pickle
import sys
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any, Mapping

from .._node import modules, script
from .._node.pickling import Reduced
from .._node.settings import SETTINGS
from . import owners, source
from .watch import Watch, is_constant

_versions = itertools.count(1)


class Variable:
    def __init__(self, scope: Mapping[str, Any], key: script.Key, shares_module: bool) -> None:
        """For a module's global, shares_module says that calls run other code of that module."""
        self._scope = scope
        self._shares_module = shares_module
        self.key = key
        self.name = key[1]
        self._renew()

    def refresh(self) -> int:
        """Returns its version, which is new if the script has changed it."""
        if self._scope.get(self.name, script.Unbound) is not self.value or (
            self.watch and not self._unchanged(self.watch)
        ):
            self._renew()
        return self.version

    def _unchanged(self, watch: Watch) -> bool:
        if type(self.sent) is modules.Imported and not _has(*self.sent, self.value):
            return False
        return watch.unchanged()

    def _renew(self) -> None:
        self.version = next(_versions)
        self.value: Any = self._scope.get(self.name, script.Unbound)
        #: What is pickled for it.
        self.sent: object = self.value
        self.watch: Watch | None = None
        if (
            self.value is script.Unbound and self.name == "display"
        ):  # IPython adds it to the builtins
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
        if self.watch.error or is_method or self.watch.has_generator():
            self.sent, self.watch = Reduced(modules.module_attribute, *owner), None
        elif owners.is_users(owner[0]) and modules.is_changeable(self.value):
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
        # A closure that needs nothing else of its module runs on nodes that lack the module.
        is_own = found == self._scope.get("__name__") and owners.is_users(found)
        return None if is_own and not self._shares_module else (found, self.name)

    def _script_changes_library(self, module: str, name: str) -> bool:
        """Then only a copy has what the script put into the library's object."""
        if self.key[0] != script.MAIN or module.partition(".")[0] in (*SETTINGS, "os", "posix"):
            return False
        return name in source.of_script().written and not owners.is_process_state(type(self.value))

    def check(self, user: str) -> None:
        """Raises an error that names the variable, if it cannot travel."""
        error = self.watch and self.watch.error
        if error:
            kind = "global" if isinstance(self._scope, dict) else "class attribute"
            raise unpicklable(f"{user} uses the {kind} {self.name!r}", self.value, error)


def unpicklable(what: str, value: object, error: Exception) -> Exception:
    reason = f"{what} (of type {type(value).__name__}), which cannot be sent to another process"
    if "through inheritance" in str(error):
        advice = "make it with a multiprocessing.Manager(), whose objects calls can use"
    else:
        advice = "make it within the call, or in the executor's initializer"
    kind = TypeError if isinstance(error, TypeError) else pickle.PicklingError
    failure = kind(f"{reason}: {error}; {advice}")
    failure.__cause__ = error
    return failure


def _has(module: str, name: str, value: object) -> bool:
    return owners.variables_of(sys.modules.get(module)).get(name) is value
