"""Tells which code the script has of a module whose file may have been edited since its import."""

from __future__ import annotations

import ast
import contextlib
import dis
import importlib.machinery
import importlib.util
import marshal
import os
import sys
import warnings
from types import CodeType, FunctionType
from typing import Any, Iterator

from .. import _import_log
from . import owners

_HEADER_BYTES = 16
# The attributes through which a decorator's object leads to the function.
_WRAPPED = ("__wrapped__", "__func__", "fget", "func")


def imported_text(module: str) -> bytes:
    """Returns the text that the script imported, or else the file's."""
    noted = _import_log.of_module(module)
    return noted.text if noted else _read(module)


def reloaded_text(module: str, known: bytes) -> bytes | None:
    """Returns the file's text if its changes were put into the module without an import.

    IPython's %autoreload does that.
    """
    text = _read(module)
    if text == known or not text:
        return None
    functions = _live_functions(module, text)
    if not _holds(_compile(known), functions):
        return text
    return text if _holds(_compile(text), functions) and _autoreload_has_seen(module) else None


def _autoreload_has_seen(module: str) -> bool:
    """Only its own record tells that it has run a changed statement other than a `def`."""
    file = sys.modules[module].__file__ or ""
    with contextlib.suppress(KeyError, AttributeError, OSError):
        magics = sys.modules["IPython"].get_ipython().magics_manager.registry
        reloader = magics["AutoreloadMagics"]._reloader
        is_watched = reloader.enabled and (reloader.check_all or module in reloader.modules)
        if is_watched and file not in reloader.failed:
            return bool(reloader.modules_mtimes[module] == os.stat(file).st_mtime)
    return False


def check(module: str, text: bytes) -> None:
    """Raises an error if a module was edited after its import, and before that of sortie.

    Python keeps no record of the text that it imported. The evidence is the compiled file that the
    import wrote, and the code of the functions that the module has.
    """
    variables = owners.variables_of(sys.modules[module])
    # Another loader, such as pytest's, may change the code that it imports.
    is_usual = type(variables.get("__loader__")) is importlib.machinery.SourceFileLoader
    is_doubtful = not _import_log.of_module(module) and _import_log.is_new(variables["__file__"])
    if not (is_usual and is_doubtful):
        return
    compiled, functions = _compile(text), _live_functions(module, text)
    # After a still later edit, another program's import may have written the compiled file.
    cached = _cached_code(variables) if _read(module) == text else None
    if cached and not _holds(cached, functions):
        return  # %autoreload has put in the new ones
    if not compiled or not _holds(compiled, [cached] if cached else functions):
        raise ImportError(
            f"{variables['__file__']} has been edited since the script imported it, so calls "
            f"would run other code than the script has; call importlib.reload({module}), or start "
            "the script again",
            name=module,
        )


def _read(module: str) -> bytes:
    with contextlib.suppress(OSError), open(sys.modules[module].__file__ or "", "rb") as file:
        return file.read()
    return b""


def _compile(text: bytes, flags: int = 0) -> Any:
    with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return compile(text, "<module>", "exec", flags, dont_inherit=True)
    return None


def _cached_code(variables: dict[str, Any]) -> Any:
    """Returns the code in __pycache__, if the script's import has left its own there."""
    path = getattr(variables.get("__spec__"), "cached", None) or ""
    if sys.dont_write_bytecode or not os.access(os.path.dirname(path), os.W_OK):
        return None
    with contextlib.suppress(OSError, EOFError, ValueError), open(path, "rb") as file:
        if file.read(_HEADER_BYTES).startswith(importlib.util.MAGIC_NUMBER):
            return marshal.load(file)
    return None


def _live_functions(module: str, text: bytes) -> list[CodeType]:
    """Lists the code that the script has for the functions and methods that a text defines."""
    variables, tree = owners.variables_of(sys.modules[module]), _compile(text, ast.PyCF_ONLY_AST)
    functions = _defined(tree.body if tree else [], variables)
    return [each.__code__ for each in functions if each.__globals__ is variables]


def _defined(block: list[ast.stmt], variables: Any) -> Iterator[FunctionType]:
    for node in block:
        value = variables.get(getattr(node, "name", None))
        if isinstance(node, ast.ClassDef) and isinstance(value, type):
            yield from _defined(node.body, vars(value))
        elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            layers = [value]
            for layer in layers:
                inner = [getattr(layer, name, None) for name in _WRAPPED if len(layers) < 10]
                layers += filter(callable, inner)
            yield from (each for each in layers if type(each) is FunctionType)


def _holds(module: CodeType | None, parts: list[CodeType]) -> bool:
    """Whether a module's code has each of these in it."""
    found = [module] if module else []
    for code in found:
        found += [each for each in code.co_consts if isinstance(each, CodeType)]
    return set(map(_meaning, found)).issuperset(map(_meaning, parts))


def _meaning(code: object) -> object:
    """Leaves out the line numbers, which a new comment changes. It tells 1 from 1.0."""
    if isinstance(code, (tuple, frozenset)):
        return type(code)(map(_meaning, code))
    if not isinstance(code, CodeType):
        return type(code), code
    steps = list(dis.get_instructions(code))
    # Since Python 3.13 the body of a class stores its line.
    kept = [step for step, after in zip(steps, steps[1:]) if after.argval != "__firstlineno__"]
    return tuple((step.opname, _meaning(step.argval)) for step in kept)
