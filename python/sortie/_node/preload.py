"""Lets the ranks of a function that imports NumPy be forked from a parent that has NumPy loaded.

Importing NumPy takes longer than most MPIs take to start. So after its call, a rank tells the
worker whether such a parent would have done. The worker then starts one for the later calls of the
same function.

NumPy reads environment variables when it is imported. So such a parent will do only if the function
imports NumPy before any of its own code runs. Then no later call can set a variable first.
"""

from __future__ import annotations

import dis
import os
import sys
from importlib.machinery import PathFinder
from types import FunctionType

VARIABLE = "SORTIE_PRELOAD"

# With these variables, a threading library binds its threads by the cores of the process that loads
# it, which would be the parent.
_BINDING = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
# The instructions that a function's first imports consist of.
_WITHOUT_EFFECT = (
    *("RESUME", "NOP", "COPY_FREE_VARS", "MAKE_CELL", "LOAD_CONST", "LOAD_SMALL_INT"),
    *("LOAD_COMMON_CONSTANT", "IMPORT_", "STORE_FAST", "STORE_DEREF", "POP_TOP", "SWAP", "ROT_TWO"),
)


def load() -> None:
    """Imports NumPy in a parent. If this fails, the worker goes on with a plain parent."""
    if VARIABLE not in os.environ:
        return
    __import__("numpy")
    with open("/proc/self/maps", "rb") as maps:
        if any(b"/libmpi" in line or b"/libpmi" in line for line in maps):
            sys.exit("NumPy loads MPI here, which each rank must do for itself")


class Rank:
    """Notes how a new rank starts, before its call."""

    def __init__(self) -> None:
        self._path = list(sys.path)
        self._variables = _users_variables()
        if "numpy.random" in sys.modules:  # otherwise all ranks would draw the same numbers
            sys.modules["numpy.random"].seed()

    def suits(self, function: object, had_numpy: bool) -> bool:
        """Whether the call imported the same NumPy as a parent would, with the same variables.

        `had_numpy` says that NumPy was loaded once the function had been unpickled.
        """
        if not had_numpy and not _starts_by_importing_numpy(function):
            return False
        file = getattr(sys.modules.get("numpy"), "__file__", None)
        variables = _users_variables()
        return (
            file is not None
            and variables == self._variables
            and all(value == "1" for name, value in variables.items() if "_NUM_THREADS" in name)
            and not any(name in variables for name in _BINDING)
            and getattr(PathFinder.find_spec("numpy", self._path), "origin", None) == file
        )


def _starts_by_importing_numpy(function: object) -> bool:
    if not isinstance(function, FunctionType):
        return False
    for instruction in dis.get_instructions(function):
        if instruction.opname == "IMPORT_NAME" and instruction.argval.partition(".")[0] == "numpy":
            return True
        if not instruction.opname.startswith(_WITHOUT_EFFECT):
            break
    return False


def _users_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("SORTIE_")}
