"""Finds the lines of the script that change an object which cannot be pickled."""

from __future__ import annotations

import ast
import inspect
import math
import re
from types import FunctionType, ModuleType
from typing import Any, Iterator, Mapping, NamedTuple

from ..._node.modules import ABSENT, Path
from .. import owners, source
from ..source import syntax

# These methods act on the world outside the object, or end the object's use.
_HARMLESS_METHOD = re.compile(
    r"close|flush|submit|map|shutdown|join|wait|send|upload|download|write|save|print|log"
    r"|commit|fetch"
)
_QUERY = re.compile(r"\s*(select|explain)\b", re.IGNORECASE)


class _Change(NamedTuple):
    line: int
    #: If the enclosing function is now between these two lines, the statement has run.
    since: float
    until: float


class Effects:
    """The statements that replace an object, or that call one of its methods for the effect.

    The search follows calls into the user's functions. A statement under an `if` counts only while
    the script is inside that branch, because afterwards there is no telling whether it ran.
    """

    def __init__(self, value: object, counts_methods: bool) -> None:
        self._value = value
        self._counts_methods = counts_methods
        self._script = source.of_script()
        self._visited: dict[tuple[object, int], bool] = {}
        scope, trees = owners.script_globals(), self._script.trees
        nodes = [node for tree in trees for node in ast.walk(tree)]
        self._functions = {node.name: node for node in nodes if isinstance(node, syntax.FUNCTIONS)}
        found = {
            name: list(self._changes_in(node.body, scope)) for name, node in self._functions.items()
        }
        found["<module>"] = list(self._at_top_level(trees))
        self._changes = {name: changes for name, changes in found.items() if changes}

    def _at_top_level(self, trees: list[ast.Module]) -> Iterator[_Change]:
        for tree in trees:
            for change in self._changes_in(tree.body, owners.script_globals()):
                if tree is trees[-1]:
                    yield change
                elif change.until == math.inf:  # an earlier cell of a notebook has run to its end
                    yield change._replace(since=0)

    def reached(self) -> int:
        """Returns the line of such a statement that has run, or 0 if none has."""
        if not self._changes:
            return 0
        for frame in source.script_frames():
            for change in self._changes.get(frame.f_code.co_name, ()):
                if change.since <= frame.f_lineno <= change.until:
                    return change.line
        return 0

    def _changes_in(self, block: list[Any], scope: Mapping[str, object]) -> Iterator[_Change]:
        for node in block:
            if isinstance(node, ast.If):
                for branch in node.body, node.orelse:
                    for change in self._changes_in(branch, scope):
                        yield change._replace(until=min(change.until, branch[-1].end_lineno or 0))
            elif isinstance(node, (ast.For, ast.While)):
                # A later line of a loop has run by the time that an earlier line runs again.
                for change in self._changes_in(node.body, scope):
                    is_sure = change.until == math.inf
                    yield change._replace(since=node.lineno) if is_sure else change
            elif isinstance(node, (ast.With, ast.Try)):
                yield from self._changes_in(node.body, scope)
            elif self._changes_value(node, scope):
                yield _Change(node.lineno, node.end_lineno + 1, math.inf)

    def _changes_value(self, node: ast.stmt, scope: Mapping[str, object]) -> bool:
        if isinstance(node, ast.Assign):
            targets = [syntax.chain(target) for target in node.targets]
            # Assigning to a plain name counts only in a module, where calls use that very variable.
            is_script = scope is owners.script_globals()
            return any(
                (path or not is_script) and resolve(scope, root, path) is self._value
                for root, path in targets
            )
        if not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)):
            return False
        root, path = syntax.chain(node.value.func)
        receiver = resolve(scope, root, path[:-1]) if path else None
        if receiver is self._value:
            first = getattr(node.value.args[0], "value", "") if node.value.args else ""
            is_harmless = _HARMLESS_METHOD.match(str(path[-1])) or _QUERY.match(str(first))
            return self._counts_methods and not is_harmless
        return self._is_changed_by(resolve(scope, root, path), receiver)

    def _is_changed_by(self, function: object, receiver: object) -> bool:
        if type(function) is not FunctionType:
            return False
        key = function, id(receiver)
        if key not in self._visited:
            self._visited[key] = False  # this ends the search if the function calls itself
            body, scope = self._body_of(function, receiver)
            self._visited[key] = any(
                each.until == math.inf for each in self._changes_in(body, scope)
            )
        return self._visited[key]

    def _body_of(self, function: FunctionType, receiver: object) -> tuple[Any, dict[str, object]]:
        code, scope = function.__code__, function.__globals__
        if scope is owners.script_globals():
            # A function that the script passes to other code is meant for calls, even if the script
            # tries it out first.
            is_for_calls = code.co_name in self._script.passed
            node = None if is_for_calls else self._functions.get(code.co_name)
            return node.body if node else [], scope
        if not owners.is_users(scope["__name__"]):
            return [], scope
        if code.co_argcount and not isinstance(receiver, (type(None), type, ModuleType)):
            scope = {**scope, code.co_varnames[0]: receiver}
        return source.of_module(scope["__name__"]).body_of(function), scope


def assigned_within(value: object) -> Iterator[Path]:
    """Yields the path from an object to each place in it that a line of the script assigns."""
    for root, path, _ in source.of_script().assignments:
        for length in range(len(path)):
            if resolve(owners.script_globals(), root, path[:length]) is value:
                yield path[length:]


def resolve(scope: Mapping[str, object], root: str, path: Path) -> object:
    """Follows a path from a variable, without running any of the user's code."""
    found = scope.get(root, ABSENT)
    for link in path:
        if isinstance(link, str):
            found = inspect.getattr_static(found, link, ABSENT)
        else:
            found = found.get(link[0], ABSENT) if type(found) is dict else ABSENT
    return found
