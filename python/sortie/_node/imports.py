"""Hooks into a runner's imports. It never starts an import itself."""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable, Sequence

#: Runs a module's code. It gets the module, and the loader that would otherwise run the code.
Execute = Callable[[ModuleType, Any], None]


class _Finder:
    """Asks the other finders, and wraps the loader of each module that has a hook."""

    def __init__(self) -> None:
        self.actions: dict[str, dict[Callable[[str], None], None]] = {}
        self.executors: dict[str, tuple[str, Execute]] = {}

    def install(self) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.actions and name not in self.executors:
            return None
        file = self.executors[name][0] if name in self.executors else ""
        spec = importlib.util.spec_from_file_location(name, file) if os.path.isfile(file) else None
        for finder in sys.meta_path:
            if spec is None and finder is not self:
                spec = finder.find_spec(name, path, target)
        # Before Python 3.10 the loader of a zip file has no exec_module.
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, functools.partial(self._execute, name))  # type: ignore[assignment]
        return spec

    def _execute(self, name: str, module: ModuleType, loader: Any) -> None:
        if name in self.executors:
            self.executors[name][1](module, loader)
        else:
            loader.exec_module(module)
        for action in self.actions.pop(name, ()):
            action(name)


class _Loader:
    def __init__(self, loader: Any, execute: Execute) -> None:
        self._loader = loader
        self._execute = execute

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._execute(module, self._loader)


_finder = _Finder()


def after_import(module: str, action: Callable[[str], None]) -> None:
    """Runs an action once a module is loaded. It does not load the module, which may go unused."""
    if module in sys.modules:
        action(module)
    else:
        _finder.install()
        _finder.actions.setdefault(module, {})[action] = None


def take_over(module: str, file: str, execute: Execute) -> None:
    """Makes `execute` run a module's code. The module comes from `file` if the node has that."""
    _finder.install()
    _finder.executors[module] = file, execute


def is_loaded(name: str) -> bool:
    spec: Any = getattr(sys.modules.get(name), "__spec__", None)
    return spec is not None and not getattr(spec, "_initializing", False)
