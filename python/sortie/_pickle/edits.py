"""Notices that one of the user's modules was edited after the script had imported it.

Runners get the module's text as it is at the first submit, so they would run other code than the
script. Python keeps no record of the text that it imported. The evidence is the compiled file that
the import wrote, and the code of the functions that the module has.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib.machinery
import importlib.util
import marshal
import os
import pathlib
import sys
import time
import warnings
from types import CodeType, FunctionType
from typing import Any, Iterator

from . import owners, source

# The start of a process is known to a hundredth of a second, and Python takes longer to import.
_START_UP_SECONDS = 0.02
_HEADER_BYTES = 16


@functools.lru_cache(maxsize=None)
def _start_of_process() -> float:
    with open("/proc/self/stat", "rb") as file:
        ticks = int(file.read().rpartition(b")")[2].split()[19])
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
    return time.time() - age


def may_be_edited(module: str) -> bool:
    """Whether its file has been written since the script started."""
    with contextlib.suppress(OSError):
        written = os.stat(sys.modules[module].__file__ or "").st_ctime
        return written > _start_of_process() + _START_UP_SECONDS
    return False


def check(module: str) -> None:
    """Raises an error if the module's text is not the code that the script runs."""
    variables = owners.variables_of(sys.modules[module])
    # Another loader, such as pytest's, may change the code that it imports.
    is_usual = type(variables.get("__loader__")) is importlib.machinery.SourceFileLoader
    if not is_usual or not may_be_edited(module):
        return
    path, code = variables["__file__"], source.of_module(module)
    if not code.trees or not _has_same_code(variables, code):
        raise ImportError(
            f"{path} has been edited since the script imported it, so calls would run other code "
            f"than the script has; call importlib.reload({module}), or start the script again",
            name=module,
        )


def _has_same_code(variables: dict[str, Any], code: source.Source) -> bool:
    path, (tree,) = variables["__file__"], code.trees
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        compiled = compile(tree, path, "exec", dont_inherit=True)
    imported = [*_bytecode(variables, code.text), *_functions(tree.body, variables, path)]
    return set(map(_meaning, _nested(compiled))).issuperset(map(_meaning, imported))


def _bytecode(variables: dict[str, Any], text: bytes) -> Iterator[CodeType]:
    """Yields the code in __pycache__, if the script's import has left its own there."""
    cached = variables.get("__cached__") or ""
    if sys.dont_write_bytecode or not os.access(os.path.dirname(cached), os.W_OK):
        return
    with contextlib.suppress(OSError, EOFError, ValueError), open(cached, "rb") as file:
        is_readable = file.read(_HEADER_BYTES).startswith(importlib.util.MAGIC_NUMBER)
        # After a still later edit, another program's import may have written it.
        if is_readable and pathlib.Path(variables["__file__"]).read_bytes() == text:
            yield marshal.load(file)


def _functions(block: list[ast.stmt], variables: Any, path: str) -> Iterator[CodeType]:
    """Yields the code that the script has for each definition, unless a decorator has made it."""
    for node in block:
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)) and not node.decorator_list:
            value = variables.get(node.name)
            if isinstance(value, type):
                yield from _functions(node.body, vars(value), path)
            elif type(value) is FunctionType and value.__code__.co_filename == path:
                yield value.__code__


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _meaning(code: object) -> object:
    """Leaves out the line numbers, which a new comment changes. It tells 1 from 1.0."""
    if isinstance(code, CodeType):
        return code.co_code, code.co_names, code.co_varnames, _meaning(code.co_consts)
    if isinstance(code, (tuple, frozenset)):
        return type(code)(map(_meaning, code))
    return type(code), code
