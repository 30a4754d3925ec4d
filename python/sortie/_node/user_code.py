"""Imports one of the user's modules in a runner, with as few new effects as possible.

A forked process would not have run the module's code again. _pickle/modules/run_once.py and
_pickle/modules/import_context.py are the other end.
"""

from __future__ import annotations

import ast
import contextlib
import os
import re
import sys
import zlib
from types import ModuleType
from typing import Any, Callable, Iterator, NamedTuple, NoReturn

# The worker has set these variables for the task, so the script's values must not replace them.
_OF_THE_TASK = re.compile(rb"OMP_|.*_VISIBLE_DEVICES$")
_TAKE = "__sortie_take__"


class UserCode(NamedTuple):
    file: str
    #: The text that the script imported, compressed. The file may be edited while calls wait.
    source: bytes
    #: The statements that only the script runs, by line and column, with the names that they set.
    skipped: dict[tuple[int, int], list[str]]
    #: How often the script has reloaded the module.
    reloads: int
    #: The script's directory at the import, or "" if the script never changes its directory.
    directory: str
    #: The environment variables that the script may have changed since, as the import found them.
    environment: dict[bytes, bytes | None]
    #: The same for variables of other modules, as pickles, by module and name.
    variables: dict[tuple[str, str], bytes]


def execute(module: ModuleType, loader: Any, code: UserCode, take: Callable[[str], None]) -> None:
    """Runs a module's code. `take` gives one of the module's variables the script's value."""
    source = zlib.decompress(code.source)
    is_unchanged = text_of(module) == source
    # A node that finds the module at another path may have its own version, which it keeps.
    is_the_scripts = source and (module.__file__ == code.file or is_unchanged)
    if not is_the_scripts or (is_unchanged and not code.skipped):
        loader.exec_module(module)
        return
    tree = _Skipper(code.skipped).visit(ast.parse(source))
    file = module.__file__ or code.file
    compiled = compile(ast.fix_missing_locations(tree), file, "exec", dont_inherit=True)
    vars(module)[_TAKE] = lambda *names: list(map(take, names))
    exec(compiled, vars(module))


def text_of(module: ModuleType) -> bytes:
    """Returns what a module's file holds now, or b"" if the file cannot be read."""
    with contextlib.suppress(OSError), open(module.__file__ or "", "rb") as file:
        return file.read()
    return b""


class _Skipper(ast.NodeTransformer):
    def __init__(self, skipped: dict[tuple[int, int], list[str]]) -> None:
        self._skipped = skipped

    def visit(self, node: Any) -> Any:
        is_statement = isinstance(node, ast.stmt)
        names = self._skipped.get((node.lineno, node.col_offset)) if is_statement else None
        if names is None:
            return self.generic_visit(node)
        call = ast.Call(ast.Name(_TAKE, ast.Load()), [ast.Constant(name) for name in names], [])
        return ast.copy_location(ast.Expr(call), node)


class Unavailable:
    """Stands for an object that a module made in the script, and that cannot be sent."""

    def __init__(self, reason: str) -> None:
        vars(self)["_reason"] = reason

    def _refuse(self, *args: object, **keywords: object) -> NoReturn:
        raise RuntimeError(vars(self)["_reason"])

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):  # tools look for such names on all of a module's objects
            raise AttributeError(name)
        self._refuse()

    __setattr__ = __call__ = __enter__ = __exit__ = __getitem__ = __setitem__ = _refuse
    __iter__ = __len__ = __bool__ = __array__ = _refuse


@contextlib.contextmanager
def keeping_environment() -> Iterator[None]:
    """Undoes an import's changes to existing variables, which the script may have set since."""
    before = dict(os.environb)
    yield
    for name, value in before.items():
        if os.environb.get(name) != value and not _OF_THE_TASK.match(name):
            os.environb[name] = value


@contextlib.contextmanager
def import_context(code: UserCode) -> Iterator[None]:
    """Gives an import the directory and the environment that it had in the script."""
    with contextlib.ExitStack() as undo:
        if os.path.isdir(code.directory):
            undo.callback(os.chdir, os.getcwd())
            os.chdir(code.directory)
        for name, value in code.environment.items():
            if not _OF_THE_TASK.match(name):
                undo.callback(_set_variable, name, os.environb.get(name))
                _set_variable(name, value)
        yield


def _set_variable(name: bytes, value: bytes | None) -> None:
    if value is None:
        os.environb.pop(name, None)
    else:
        os.environb[name] = value


# For each module, the functions that get its generator's state, set that state, and reseed it.
_GENERATORS = {
    "random": ("getstate", "setstate", "seed"),
    "numpy.random": ("get_state", "set_state", "seed"),
    "torch.random": ("get_rng_state", "set_rng_state", "seed"),
}


@contextlib.contextmanager
def keeping_generators() -> Iterator[None]:
    """Undoes a seed that an import sets, with which all runners would draw the same numbers."""
    loaded = [name for name in _GENERATORS if name in sys.modules]
    before = {name: getattr(sys.modules[name], _GENERATORS[name][0])() for name in loaded}
    yield
    for name, (_, set_state, seed) in _GENERATORS.items():
        if name in before:
            getattr(sys.modules[name], set_state)(before[name])
        elif name in sys.modules:
            getattr(sys.modules[name], seed)()
