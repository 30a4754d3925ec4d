"""Starts a runner from the modules that the script sent, so that nodes need none installed."""

from __future__ import annotations

import marshal
import sys
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType


class SentModules:
    """An import finder and loader for the modules that were sent, as bytecode."""

    def __init__(self, compiled: dict[str, bytes]) -> None:
        self._compiled = compiled

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._compiled:
            return None
        is_package = any(other.startswith(name + ".") for other in self._compiled)
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(self.get_code(module.__name__), vars(module))

    def get_code(self, name: str) -> CodeType:
        """An executor inside a task also calls this, to send cloudpickle on to its own runners."""
        code: CodeType = marshal.loads(self._compiled[name])
        return code


def start(compiled: dict[str, bytes]) -> None:
    sys.meta_path.insert(0, SentModules(compiled))
    # `python -c` searches the task's directory first, where a file could hide a standard module.
    sys.path[:] = [entry for entry in sys.path if entry]
    __import__("_sortie.runner").runner.main()
