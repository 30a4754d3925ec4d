"""Parses source code, and takes apart expressions such as `a.b["c"]`."""

from __future__ import annotations

import ast
import contextlib
import sys
import warnings
from typing import Any, Iterator

from ..._node.modules import Path

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def compiled(text: str | bytes, flags: int = 0) -> Any:
    """Returns the code of a module, or None if the text has been edited into something invalid.

    Warnings about the text are dropped, because its import has shown them already.
    """
    with contextlib.suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return compile(text, "<module>", "exec", flags, dont_inherit=True)
    return None


def parsed(text: str | bytes) -> ast.Module | None:
    """Like `compiled`, but returns the syntax tree."""
    return compiled(text, ast.PyCF_ONLY_AST)  # type: ignore[no-any-return]


def names_within(code: ast.AST) -> set[str]:
    """Returns the names of all variables that some code mentions."""
    return {node.id for node in ast.walk(code) if isinstance(node, ast.Name)}


def arguments_of(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def names_of(node: ast.AST | None) -> Iterator[str]:
    """Yields the names in `a.b[c].d` from the last to the first, without those in brackets."""
    while isinstance(node, (ast.Attribute, ast.Subscript)):
        if isinstance(node, ast.Attribute):
            yield node.attr
        node = node.value
    if isinstance(node, ast.Name):
        yield node.id


def dotted_name(node: ast.AST) -> list[str]:
    """Splits `a.b.c` into its names. Returns [] for any other kind of expression."""
    root, path = chain(node)
    names = [link for link in path if isinstance(link, str)]
    is_dotted = len(names) == len(path) and (path or isinstance(node, ast.Name))
    return [root, *names] if root and is_dotted else []


def chain(node: ast.AST) -> tuple[str, Path]:
    """Splits `a.b["c"]` into its root and its path. The path is empty if a key is not constant."""
    links: list[Any] = []
    while isinstance(node, (ast.Attribute, ast.Subscript)):
        if isinstance(node, ast.Attribute):
            links.append(node.attr)
        else:
            key = node.slice if sys.version_info >= (3, 9) else getattr(node.slice, "value", None)
            links.append((key.value,) if isinstance(key, ast.Constant) else None)
        node = node.value
    root = node.id if isinstance(node, ast.Name) else ""
    return root, () if None in links else tuple(reversed(links))
