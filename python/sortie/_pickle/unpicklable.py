"""Finds what the script has changed in an object of its modules that cannot be pickled.

The runner has made such an object of its own, by its import. It gets the members that can be
pickled. If the script has changed the object in a way that cannot be sent, calls may not use it.
"""

from __future__ import annotations

import ast
import inspect
import math
import sys
from types import SimpleNamespace
from typing import Any, Iterator

from .._node.in_place import is_changeable
from .._node.modules import ABSENT, Path
from . import owners, source
from .watch import is_constant

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Unpicklable:
    def __init__(self, value: object, is_written: bool) -> None:
        self.value = value
        #: Whether some code plainly writes into it.
        self.is_written = is_written
        self._way, self._members = _members_of(value)
        self._known: set[object] = set()
        is_opaque = self._way is None and not _is_in_a_file(value)
        self._lines = _MethodCalls(value).lines() if is_opaque else {}

    def new_members(self) -> Iterator[tuple[Path, object]]:
        """Yields the way to each member that it has gained since the last look, and the member."""
        for key in [key for key in self._members if key not in self._known]:
            self._known.add(key)
            if is_constant(key):
                yield (*(self._way or ()), (key,)), self._members[key]

    def has_unknown_changes(self) -> bool:
        """Whether the script has called one of its methods for the effect."""
        return bool(self._lines) and any(
            frame.f_lineno >= self._lines.get(frame.f_code.co_name, math.inf)
            for frame in source.script_frames()
        )


def _members_of(value: Any) -> tuple[Path | None, dict[Any, object]]:
    """A library's object is not taken apart, as its members may describe what it holds open."""
    if isinstance(value, dict):
        return (), value
    home = type(value).__module__
    if is_changeable(value) and (type(value) is SimpleNamespace or owners.is_users(home)):
        return ("__dict__",), vars(value)
    return None, {}


def _is_in_a_file(value: Any) -> bool:
    """A connection to a database file shows the script's changes in every process."""
    sqlite = sys.modules.get("sqlite3")
    if sqlite is None or not isinstance(value, sqlite.Connection):
        return False
    try:
        cursor = value.cursor()
        cursor.row_factory = None
        return all(file for _, _, file in cursor.execute("PRAGMA database_list"))
    except sqlite.Error:  # it is closed, or belongs to another thread
        return True


def assigned_within(value: object) -> Iterator[Path]:
    """Yields the way from an object to each place in it that a line of the script assigns."""
    for root, path, _ in source.of_script().assignments:
        for length in range(len(path)):
            if _resolve(root, path[:length]) is value:
                yield path[length:]


def _resolve(root: str, path: Path) -> object:
    """Follows a path from one of the script's globals, and runs no code of the user's."""
    found = owners.script_globals().get(root, ABSENT)
    for step in path:
        if isinstance(step, str):
            found = inspect.getattr_static(found, step, ABSENT)
        else:
            found = found.get(step[0], ABSENT) if type(found) is dict else ABSENT
    return found


class _MethodCalls:
    """Finds the statements of the script that only call a method of one object."""

    def __init__(self, value: object) -> None:
        self._value = value
        self._script = source.of_script()
        nodes = [node for tree in self._script.trees for node in ast.walk(tree)]
        self._functions = {node.name: node for node in nodes if isinstance(node, _FUNCTIONS)}
        self._lines: dict[str, float] = {}

    def lines(self) -> dict[str, float]:
        """Gives for the script's top, and each function, the line by which such a one has run."""
        found = {name: self._line_in(name) for name in self._functions}
        for tree in self._script.trees[-1:]:
            found["<module>"] = self._first_line(tree)
        if any(self._first_line(cell) < math.inf for cell in self._script.trees[:-1]):
            found["<module>"] = 0
        return {name: line for name, line in found.items() if line < math.inf}

    def _line_in(self, function: str) -> float:
        if function not in self._lines:
            self._lines[function] = math.inf  # for a function that calls itself
            self._lines[function] = self._first_line(self._functions[function])
        return self._lines[function]

    def _first_line(self, parent: Any) -> float:
        first = math.inf
        for node in ast.iter_child_nodes(parent):
            if self._changes(node):
                first = min(first, (getattr(node, "end_lineno", None) or 0) + 1)
            elif not isinstance(node, (*_FUNCTIONS, ast.Lambda)):
                first = min(first, self._first_line(node))
        # In a loop, a later line has run before an earlier one runs again.
        is_loop = isinstance(parent, (ast.For, ast.While))
        return parent.lineno if is_loop and first < math.inf else first

    def _changes(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            # A function that the script passes on is one for calls, though it may try it first.
            name = node.func.id
            is_own = name in self._functions and name not in self._script.passed
            return is_own and self._line_in(name) < math.inf
        if not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)):
            return False
        root, path = source.chain(node.value.func)
        return bool(path) and _resolve(root, path[:-1]) is self._value
