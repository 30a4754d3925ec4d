"""Finds out which code the script has of a module whose file may have been edited since."""

from __future__ import annotations

import ast
import contextlib
import dis
import importlib.machinery
import importlib.util
import marshal
import os
import sys
from types import CodeType, FunctionType
from typing import Any, Iterator

from ..._node.user_code import text_of
from .. import import_log, owners
from .syntax import FUNCTIONS, compiled, parsed

_HEADER_BYTES = 16
_MOST_LAYERS = 10
# The attributes through which a decorator's object leads to the function.
_WRAPPED = ("__wrapped__", "__func__", "fget", "func")


def imported_text(module: str) -> bytes:
    """Returns the text that the script imported, or if that was not noted, the file's text."""
    noted = import_log.of_module(module)
    return noted.text if noted else text_of(sys.modules[module])


def reloaded_text(module: str, known: bytes) -> bytes | None:
    """Returns the file's text if IPython's %autoreload has put its changes into the module."""
    text = text_of(sys.modules[module])
    if text == known or not text:
        return None
    functions = _live_functions(module, text)
    if not _holds(compiled(known), functions):
        return text
    return text if _holds(compiled(text), functions) and _autoreload_has_seen(module) else None


def _autoreload_has_seen(module: str) -> bool:
    """Asks %autoreload itself, as nothing else shows that it ran a statement other than `def`."""
    file = sys.modules[module].__file__ or ""
    with contextlib.suppress(KeyError, AttributeError, OSError):
        magics = sys.modules["IPython"].get_ipython().magics_manager.registry
        reloader = magics["AutoreloadMagics"]._reloader
        is_watched = reloader.enabled and (reloader.check_all or module in reloader.modules)
        if is_watched and file not in reloader.failed:
            return bool(reloader.modules_mtimes[module] == os.stat(file).st_mtime)
    return False


def check(module: str, text: bytes) -> None:
    """Raises an error if a module was edited after its import and before sortie's import.

    Python keeps no record of the text that it imported. The evidence is the compiled file that the
    import wrote, and the code of the functions that the module has.
    """
    variables = owners.variables_of(sys.modules[module])
    # Another loader, such as pytest's, may change the code that it imports.
    is_usual = type(variables.get("__loader__")) is importlib.machinery.SourceFileLoader
    is_doubtful = not import_log.of_module(module) and import_log.is_new(variables["__file__"])
    if not (is_usual and is_doubtful):
        return
    code, functions = compiled(text), _live_functions(module, text)
    # If the file was edited once more, another program may have written the compiled file.
    cached = _cached_code(variables) if text_of(sys.modules[module]) == text else None
    if cached and not _holds(cached, functions):
        return  # %autoreload has put in the new functions
    if not code or not _holds(code, [cached] if cached else functions):
        raise ImportError(
            f"{variables['__file__']} has been edited since the script imported it, so calls "
            f"would run other code than the script has; call importlib.reload({module}), or start "
            "the script again",
            name=module,
        )


def _cached_code(variables: dict[str, Any]) -> Any:
    """Returns the code in __pycache__, provided that the script's import could write it there."""
    path = getattr(variables.get("__spec__"), "cached", None) or ""
    if sys.dont_write_bytecode or not os.access(os.path.dirname(path), os.W_OK):
        return None
    with contextlib.suppress(OSError, EOFError, ValueError), open(path, "rb") as file:
        if file.read(_HEADER_BYTES).startswith(importlib.util.MAGIC_NUMBER):
            return marshal.load(file)
    return None


def _live_functions(module: str, text: bytes) -> list[CodeType]:
    """Lists the code that the script has for the functions and methods that a text defines."""
    variables = owners.variables_of(sys.modules[module])
    tree = parsed(text)
    functions = _defined(tree.body if tree else [], variables)
    return [each.__code__ for each in functions if each.__globals__ is variables]


def _defined(block: list[ast.stmt], variables: Any) -> Iterator[FunctionType]:
    for node in block:
        value = variables.get(getattr(node, "name", None))
        if isinstance(node, ast.ClassDef) and isinstance(value, type):
            yield from _defined(node.body, vars(value))
        elif isinstance(node, FUNCTIONS):
            yield from _unwrapped(value)


def _unwrapped(decorated: object) -> list[FunctionType]:
    """Lists the functions among the layers that decorators have put around a function."""
    layers = [decorated]
    for layer in layers:
        if len(layers) < _MOST_LAYERS:
            layers += filter(callable, [getattr(layer, name, None) for name in _WRAPPED])
    return [each for each in layers if type(each) is FunctionType]


def _holds(module: CodeType | None, parts: list[CodeType]) -> bool:
    """Whether a module's code contains the code of each of these parts."""
    found = [module] if module else []
    for code in found:
        found += [each for each in code.co_consts if isinstance(each, CodeType)]
    return set(map(_comparable, found)).issuperset(map(_comparable, parts))


def _comparable(code: object) -> object:
    """Describes code without its line numbers, which a new comment changes. 1 and 1.0 differ."""
    if isinstance(code, (tuple, frozenset)):
        return type(code)(map(_comparable, code))
    if not isinstance(code, CodeType):
        return type(code), code
    instructions = list(dis.get_instructions(code))
    # Since Python 3.13 the body of a class stores its line number, which is left out too.
    pairs = zip(instructions, instructions[1:])
    kept = [each for each, following in pairs if following.argval != "__firstlineno__"]
    return tuple((each.opname, _comparable(each.argval)) for each in kept)
