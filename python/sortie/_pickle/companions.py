"""Finds the members of an object that describe another member, which cannot be pickled.

A flag that says "connected" is one, and so is the key of a cached solver. A runner that keeps its
own connection or solver must keep those too. The evidence is that one function sets both.
"""

from __future__ import annotations

import ast
from typing import Iterator

from . import source


def find(module: str, opaque: frozenset[object]) -> tuple[frozenset[object], frozenset[object]]:
    """Returns the companions, and those of them that a caller has chosen."""
    companions: set[object] = set()
    sources: set[object] = set()
    for tree in source.of_module(module).trees:
        for function in ast.walk(tree):
            if not isinstance(function, ast.FunctionDef) or function.name.endswith("init__"):
                continue
            stored = set(_stored(function))
            if stored & opaque:
                companions |= stored - opaque
                sources.update(_chosen(function))
    companions -= source.of_script().assigned
    return frozenset(companions), frozenset(sources & companions)


def _stored(code: ast.AST) -> Iterator[object]:
    for node in ast.walk(code):
        if isinstance(node, (ast.Attribute, ast.Subscript)) and isinstance(node.ctx, ast.Store):
            for last in source.chain(node)[1][-1:]:
                yield last if isinstance(last, str) else last[0]


def _chosen(function: ast.FunctionDef) -> Iterator[object]:
    """Yields what a function always sets from its parameters. A cache does so under an `if`."""
    parameters = {each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)}
    for statement in function.body:
        if isinstance(statement, ast.Assign):
            owners = {name for target in statement.targets for name in _names(target)}
            if _names(statement.value) & (parameters - owners):
                yield from _stored(statement)


def _names(code: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(code) if isinstance(node, ast.Name)}
