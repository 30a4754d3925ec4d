"""Assembles the one program that a worker needs to start a runner."""

from __future__ import annotations

import functools
import importlib.util
import marshal
import sys
from typing import Any

import cloudpickle

_CLOUDPICKLE = ("", ".cloudpickle", ".cloudpickle_fast")
_RUNNER = (
    *(
        "",
        ".arrays",
        ".c_libraries",
        ".chunks",
        ".classes",
        ".errors",
        ".imports",
        ".in_place",
        ".large",
        ".user_code",
        ".logs",
        ".modules",
        ".payload",
        ".pickling",
        ".preload",
    ),
    *(".reducers", ".results", ".runner", ".scratch", ".script", ".settings", ".stacks"),
)

# The name of each module in a runner, and its name here.
_MODULES = {
    **{f"cloudpickle{module}": f"cloudpickle{module}" for module in _CLOUDPICKLE},
    **{f"_sortie{module}": f"sortie._node{module}" for module in _RUNNER},
}

# Any Python can parse this, however old. What is attached after a NUL is bytecode, as the calls
# are: compiling it would double a runner's start-up.
_PROGRAM = """\
import marshal, os, sys
if tuple(sys.version_info[:2]) != {version!a}:
    sys.exit(
        "this node (%s) has Python %d.%d at %s, but the calls come from Python %d.%d at %s; "
        "run the script with the node's minor version, or name another `python` in its pool"
        % ((os.uname()[1],) + tuple(sys.version_info[:2]) + (sys.executable,) + {client!a})
    )
bootstrap, _attached = dict(__name__="_sortie_bootstrap"), marshal.loads(_attached)
exec(marshal.loads(_attached[0]), bootstrap)
bootstrap["start"](_attached[1])
"""


@functools.lru_cache(maxsize=None)
def runner_program() -> bytes:
    if int(cloudpickle.__version__.partition(".")[0]) < 3:
        raise ImportError(
            f"sortie needs cloudpickle 3 or later, but found {cloudpickle.__version__}; "
            f"run: {sys.executable} -m pip install --upgrade cloudpickle"
        )
    version = tuple(sys.version_info[:2])
    source = _PROGRAM.format(version=version, client=(*version, sys.executable))
    modules = {there: _compiled(here) for there, here in _MODULES.items()}
    return source.encode() + b"\0" + marshal.dumps((_compiled("sortie._node.bootstrap"), modules))


def _compiled(name: str) -> bytes:
    spec = importlib.util.find_spec(name)
    if spec is None:
        raise ImportError(f"{name} is missing; install sortie-hpc and cloudpickle 3 again")
    loader: Any = spec.loader
    return marshal.dumps(loader.get_code(name))
