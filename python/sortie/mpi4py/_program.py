"""Describes the running script to its workers, and tells whether it uses a communicator."""

from __future__ import annotations

import contextlib
import inspect
import os
import sys
from pathlib import Path
from types import CodeType
from typing import Any, Callable, Mapping

from .._pickle.script.names import names_in
from .._pickle.source.syntax import compiled
from . import _worker
from ._pickling import CallPickler, dumps

# Names that show that a program uses MPI. mpi4py.futures is not one, since a program may import it
# only as a fallback.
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
        main = sys.modules["__main__"]
        file = getattr(main, "__file__", None) or ""
        # A notebook, `python -c` or a script on stdin has nothing that a worker could import.
        importable = options.get("main", True) and (main.__spec__ or os.path.isfile(file))
        name = main.__spec__.name if importable and main.__spec__ else ""
        # The script of a folder is called __main__, and so cannot be imported by name.
        module = "" if name == "__main__" else name
        self._setup = _worker.Setup(
            file=os.path.abspath(file) if importable else "",
            module=module,
            # The text is sent, as nodes may not see the file, and it may be edited while they wait.
            source=Path(file).read_bytes() if importable and not module else b"",
            alone=options.get("ranks") is False,
            path=[os.fsdecode(entry) for entry in options.get("path") or ()],
            wdir=os.fsdecode(options.get("wdir") or os.curdir),
            env=dict(options.get("env") or {}),
        )
        self.pickler = CallPickler(by_name=bool(importable))

    def setup(self) -> _worker.Setup:
        _worker.refuse_if_importing()
        sys.modules.setdefault(_worker.MAIN_NAME, sys.modules["__main__"])
        return self._setup._replace(
            argv=sys.argv,
            # The globals are set before the script is imported, so they cannot refer to it by name.
            globals=dumps(self._globals, by_name=False),
            initializer=dumps(self._start, by_name=bool(self._setup.file)),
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
    # A notebook has no source file, so the functions that it has defined are searched.
    for value in list(vars(sys.modules["__main__"]).values()):
        if inspect.isfunction(value) and (
            value.__module__ == "__main__" or value is _worker.get_comm_workers
        ):
            codes.append(value.__code__)
    names = {name for code in codes if code for name in (code.co_name, *names_in(code).all)}
    return bool(names & _ASKING_NAMES) or {"mpi4py", "MPI"} <= names


def _code_of(module: str) -> CodeType | None:
    with contextlib.suppress(KeyError, OSError, TypeError):  # the module may have no source
        return compiled(inspect.getsource(sys.modules[module]))  # type: ignore[no-any-return]
    return None
