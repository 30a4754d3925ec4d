"""Finds the members of an object that describe another member which cannot be pickled.

Examples are a flag that says "connected", and the key of a cached solver. A runner that keeps its
own connection or solver must keep these companions too. A member counts as a companion if a single
function sets both it and the member that cannot be pickled.
"""

from __future__ import annotations

import ast
from typing import Iterator

from .. import source
from ..source import syntax


def find(module: str, opaque: frozenset[object]) -> tuple[frozenset[object], frozenset[object]]:
    """Returns the companions of the opaque members, and the companions that a caller has chosen."""
    companions: set[object] = set()
    sources: set[object] = set()
    for function in source.of_module(module).functions.values():
        stored = set(_stored(function))
        if stored & opaque and not function.name.endswith("init__"):
            companions |= stored - opaque
            sources.update(_chosen(function))
    companions -= source.of_script().assigned
    return frozenset(companions), frozenset(sources & companions)


def _stored(code: ast.AST) -> Iterator[object]:
    """Yields the attributes and constant keys that some code assigns."""
    for node in ast.walk(code):
        if isinstance(node, (ast.Attribute, ast.Subscript)) and isinstance(node.ctx, ast.Store):
            for last in syntax.chain(node)[1][-1:]:
                yield last if isinstance(last, str) else last[0]


def _chosen(function: ast.FunctionDef) -> Iterator[object]:
    """Yields the members that a function always sets from its parameters.

    The key of a cache is not among them, because a cache sets its key only under an `if`.
    """
    parameters = {each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)}
    for statement in function.body:
        if isinstance(statement, ast.Assign):
            owners = {name for target in statement.targets for name in syntax.names_within(target)}
            if syntax.names_within(statement.value) & (parameters - owners):
                yield from _stored(statement)
