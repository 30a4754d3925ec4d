"""What the picklers of calls and of bundles have in common."""

from __future__ import annotations

import concurrent.futures
import sys
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, Callable

from ..._node import modules, script
from ..._node.handles import Handle
from ..._node.pickling import Pickler
from ..._node.reducers import LRU_CACHE, Reduced, is_generator
from .. import owners
from ..watch import is_by_name


class UsedModules:
    """The modules that an executor's calls have used so far."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        #: The objects that the script imported from its own modules, and that calls use.
        self.imported: set[modules.Imported] = set()
        #: Whether a call imports modules whose names cannot be read from its code.
        self.is_dynamic = False
        #: The modules in the import statements of calls, and whether calls compute such names.
        self.imports: set[str] = set()
        self.computes_names = False


class ScriptPickler(Pickler):
    """Pickles a module's process state by name, and notes what it meets on the way."""

    def __init__(
        self, used: UsedModules, buffer_callback: Callable[[Any], bool] | None = None
    ) -> None:
        super().__init__(buffer_callback)
        self._used = used
        #: The random generators that were copied.
        self.generators: list[object] = []
        #: What must live until the call has ended, such as a manager's proxy, and the handles.
        self.held: list[object] = []
        #: The script's classes that it has met.
        self.classes: list[type] = []
        #: An object that is copied even though it is a module's process state.
        self.copied: object = None

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is FunctionType or kind is LRU_CACHE or issubclass(kind, type):
            self._used.names.add(getattr(obj, "__module__", ""))
        elif kind is BuiltinFunctionType and _is_replaced(obj):
            return modules.original, (obj.__module__, obj.__name__)
        elif issubclass(kind, concurrent.futures.Future):
            return self.reduce_future(obj)
        elif issubclass(kind, Handle):
            self.held.append(obj)
            return obj._reduce_for_call()
        elif issubclass(kind, ModuleType):
            self._used.names.add(obj.__name__)
        elif owners.is_process_state(kind):
            owner = obj is not self.copied and owners.owner_of_state(obj)
            if owner:
                self._used.names.add(owner[0])
                return modules.module_attribute, owner
            if is_generator(kind):
                self.generators.append(obj)
        elif is_proxy(kind):
            self.held.append(obj)
        return super().reducer_override(obj)

    def reduce_future(self, future: concurrent.futures.Future[Any]) -> Any:
        raise NotImplementedError


def _is_replaced(function: Any) -> bool:
    """Whether the script has put something else in the place of a built-in function."""
    module = function.__self__
    return (
        isinstance(module, ModuleType)
        and getattr(module, function.__name__, function) is not function
    )


def is_proxy(kind: type) -> bool:
    managers = sys.modules.get("multiprocessing.managers")
    return managers is not None and issubclass(kind, managers.BaseProxy)


def is_global(obj: Any) -> bool:
    """Whether a function or class of the script is a global under its own name."""
    return owners.script_globals().get(getattr(obj, "__name__", "")) is obj and (
        isinstance(obj, type) or not is_by_name(obj)
    )


def scope_number(namespace: dict[str, Any]) -> int:
    return script.MAIN if namespace is owners.script_globals() else id(namespace)


def with_namespace(function: FunctionType, reduction: Any, variables: object) -> Any:
    """Makes a function use the runner's one copy of its globals.

    Unpickling `variables` puts the globals that the function needs into that copy.
    """
    make, (code, basics, *args), (attributes, slots), _, _, fill = reduction
    namespace = Reduced(script.namespace, scope_number(function.__globals__), basics)
    state = variables, fill, (attributes, {**slots, "__globals__": {}})
    return make, (code, namespace, *args), state, None, None, script.fill
