"""Describes the running script to its workers, and tells whether it uses a communicator."""

from __future__ import annotations

import inspect
import os
import sys
from pathlib import Path
from types import CodeType
from typing import Any, Callable, Iterator, Mapping

from . import _worker
from ._pickling import CallPickler, dumps

# Not mpi4py.futures, which a program may name only as its fallback.
_ASKING_NAMES = frozenset({"get_comm_workers", "mpi4py.MPI"})


class Program:
    def __init__(
        self,
        initializer: Callable[..., object] | None,
        initargs: tuple[Any, ...],
        options: Mapping[str, Any],
    ) -> None:
        self._start = initializer, initargs, dict(options.get("initkwargs") or {})
        self._globals = dict(options.get("globals") or {})
        self._path = [os.fsdecode(entry) for entry in options.get("path") or ()]
        self._wdir = os.fsdecode(options.get("wdir") or os.curdir)
        self._env = dict(options.get("env") or {})
        main = sys.modules["__main__"]
        file = getattr(main, "__file__", None) or ""
        # A notebook, `python -c` or a script on stdin has nothing that a worker could import.
        importable = options.get("main", True) and (main.__spec__ or os.path.isfile(file))
        self._file = os.path.abspath(file) if importable else ""
        module = main.__spec__.name if importable and main.__spec__ else ""
        # The script of a folder is called __main__, which cannot be looked up.
        self._module = "" if module == "__main__" else module
        # Nodes may not see the file, and it may be edited while their block is queued.
        self._source = Path(file).read_bytes() if importable and not self._module else b""
        self._alone = options.get("ranks") is False
        self.pickler = CallPickler(by_name=bool(importable))

    def setup(self) -> _worker.Setup:
        _worker.refuse_if_importing()
        sys.modules.setdefault(_worker.MAIN_NAME, sys.modules["__main__"])
        return _worker.Setup(
            self._file,
            self._module,
            self._source,
            self._alone,
            sys.argv,
            self._path,
            self._wdir,
            self._env,
            # These are set before the script is imported, so its own definitions travel by value.
            dumps(self._globals, by_name=False),
            dumps(self._start, by_name=bool(self._file)),
        )


def uses_communicator(*functions: object) -> bool:
    """Looks for MPI in this process, the script, these functions and their modules."""
    if "mpi4py.MPI" in sys.modules:
        return True
    modules = {"__main__"}
    codes = []
    for function in functions:
        function = getattr(function, "func", function)  # of a partial
        modules.add(getattr(function, "__module__", "__main__"))
        codes.append(getattr(function, "__code__", None))
    codes += map(_code_of, modules)
    # A notebook has no source, only what it has defined.
    for value in list(vars(sys.modules["__main__"]).values()):
        if inspect.isfunction(value) and (
            value.__module__ == "__main__" or value is _worker.get_comm_workers
        ):
            codes.append(value.__code__)
    names = {name for code in codes if code for name in _names(code)}
    return bool(names & _ASKING_NAMES) or {"mpi4py", "MPI"} <= names


def _code_of(module: str) -> CodeType | None:
    try:
        return compile(inspect.getsource(sys.modules[module]), module, "exec", dont_inherit=True)
    except (KeyError, OSError, TypeError, SyntaxError):  # built in, or changed since its import
        return None


def _names(code: CodeType) -> Iterator[str]:
    yield code.co_name
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
