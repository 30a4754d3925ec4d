"""Finds the statements at the top of a user's module that a runner must not run again.

A forked process does not import a module a second time, but a runner does. That would empty a file
that the script has written, give each runner a lock of its own, or put another time into the name
of a folder. So the runner leaves out such a statement, and takes the script's values of the names
that it sets. _node/user_code.py is the other end.
"""

from __future__ import annotations

import ast
import re
import sys
from types import FunctionType
from typing import Any, Iterator, Tuple

from .._node.large import BUFFER_BYTES
from . import owners, source
from .watch import Watch, is_constant

# These do harm when they are repeated, or make an object that only serves if it is shared.
_HARMFUL = re.compile(
    r"\.(rmtree|unlink|write_text|write_bytes|truncate)$|^os\.remove$|^(input|getpass\.getpass)$"
    r"|multiprocessing\.(\w+\.)?(Raw)?(Value|Array|R?Lock|\w*Semaphore|\w*Queue|Event|Barrier"
    r"|Condition|Manager|Pool|SharedMemory)$"
)
# So do these, with a mode that empties a file.
_OPENS = re.compile(r"(open|File|Dataset|memmap|Handler|\.add|basicConfig|Store|Trajectory)$")
_EMPTYING_MODE = re.compile(r"[wx][bt+-]*")
# These may give another value later, and those in another directory.
_CHANGING = re.compile(
    r"(^|\.)(time|time_ns|strftime|now|utcnow|today|uuid\d|parse_(known_)?args)$|random\."
)
_READING = re.compile(r"(^|\.)(open|read\w*|load\w*|\w+_load)$")
# A statement that has one of these is meant to differ between processes, or between nodes.
_OF_THE_PROCESS = re.compile(r"getpid|hostname|uname|cuda|cpu_count|affinity|RANK|^SORTIE_")
_OF_THE_NODE = re.compile(r"environ|getenv|^/(proc|sys|dev|etc|tmp)\b")

# A node, with the module that it is in.
_Node = Tuple[ast.AST, source.Source]

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)


def skipped_statements(module: str) -> dict[tuple[int, int], list[str]]:
    """Gives the line and column of each, and the names that it sets."""
    code, variables = source.of_module(module), owners.variables_of(sys.modules[module])
    skipped = {}
    # What comes from a harmful statement cannot be used by the later ones either.
    missing: set[str] = set()
    # The script has only the last value of these, so the statements that lead to it are left out.
    unfinished: set[str] = set()
    statements = list(_statements(code.trees[0].body if code.trees else []))
    last_changes = {name: each for each in statements for name in _changed_by(each, variables)}
    for statement in statements:
        nodes = list(ast.walk(statement))
        names = [
            name for name in _names_set(nodes) if name in variables and name not in code.imports
        ]
        mentioned = {node.id for node in nodes if isinstance(node, ast.Name)}
        used = {node.id for node in nodes if isinstance(node, ast.Name) and not _is_stored(node)}
        reached = [(node, code) for node in nodes] + list(_called_nodes(nodes, variables, set()))
        may_differ = mentioned & unfinished or _may_differ(statement, reached)
        if used & missing or any(_is_harmful(*each) for each in reached):
            missing.update(name for name in names if not is_constant(variables[name]))
        elif may_differ and all(_is_small(variables[name]) for name in names):
            missing.difference_update(names)
        else:
            continue
        skipped[statement.lineno, statement.col_offset] = names
        unfinished.update(name for name in names if name in last_changes)
        unfinished -= {name for name in names if _is_past(last_changes.get(name), statement)}
    return skipped


def _is_past(other: ast.stmt | None, statement: ast.stmt) -> bool:
    return other is None or (other.lineno, other.col_offset) <= (
        statement.lineno,
        statement.col_offset,
    )


def _changed_by(statement: ast.stmt, variables: dict[str, Any]) -> list[str]:
    """Leaves out what no method can change, such as a path whose `mkdir` it calls."""
    names = _names_set(list(ast.walk(statement)))
    if not isinstance(statement, ast.Expr):
        return names
    kinds: dict[str, Any] = {name: type(variables.get(name)) for name in names}
    return [name for name in names if kinds[name].__hash__ in (None, object.__hash__)]


def _statements(block: list[Any]) -> Iterator[ast.stmt]:
    for node in block:
        if isinstance(node, (ast.If, ast.Try, ast.ExceptHandler)):
            if "__name__" not in source.dotted_name(
                getattr(getattr(node, "test", node), "left", node)
            ):
                for field in ("body", "handlers", "orelse", "finalbody"):
                    yield from _statements(getattr(node, field, []))
        elif not any(isinstance(each, _DEFINITIONS) for each in ast.walk(node)):
            yield node


def _called_nodes(
    nodes: list[ast.AST], variables: dict[str, Any], seen: set[object]
) -> Iterator[_Node]:
    """Follows calls into the user's functions and constructors."""
    for call in [node for node in nodes if isinstance(node, ast.Call)]:
        root, *path = source.dotted_name(call.func) or [""]
        callee = variables.get(root)
        for name in path:
            callee = owners.variables_of(callee).get(name)
        callee = vars(callee).get("__init__") if isinstance(callee, type) else callee
        if (
            type(callee) is not FunctionType
            or callee in seen
            or not owners.is_users(callee.__module__)
        ):
            continue
        seen.add(callee)
        code = source.of_module(callee.__module__)
        body = code.functions.get(callee.__code__.co_firstlineno, [])
        inner = [node for statement in body for node in _surely_run(statement)]
        yield from ((node, code) for node in inner)
        yield from _called_nodes(inner, callee.__globals__, seen)


def _surely_run(statement: ast.stmt) -> Iterator[ast.AST]:
    """Leaves out the calls in a branch, which may only fill a cache, unless it removes a folder."""
    nodes = list(ast.walk(statement))
    has_branch = any(isinstance(node, (ast.If, ast.Try)) for node in nodes)
    removes = any(
        "rmtree" in (getattr(node, "id", ""), getattr(node, "attr", "")) for node in nodes
    )
    return (node for node in nodes if removes or not has_branch or not isinstance(node, ast.Call))


def _is_stored(node: Any) -> bool:
    return isinstance(node.ctx, ast.Store)


def _names_set(nodes: list[ast.AST]) -> list[str]:
    """Counts the objects that it writes into, and not the files of a `with`."""
    files = {id(node.optional_vars) for node in nodes if isinstance(node, ast.withitem)}
    hidden = {node.id for node in nodes if id(node) in files and isinstance(node, ast.Name)}
    names = []
    for node in nodes:
        if isinstance(node, (ast.Name, ast.Attribute, ast.Subscript)) and _is_stored(node):
            names += list(source.names_of(node))[-1:]
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            names += list(source.names_of(getattr(node.value.func, "value", None)))[-1:]
    return [name for name in dict.fromkeys(names) if name not in hidden]


def _full_name(node: ast.AST, code: source.Source) -> str:
    root, *path = source.dotted_name(node) or ["", getattr(node, "attr", "")]
    return ".".join(
        [*filter(None, code.imports.get(root, ())), *path]
        if root in code.imports
        else [root, *path]
    )


def _is_harmful(node: ast.AST, code: source.Source) -> bool:
    if not isinstance(node, ast.Call):
        return False
    name = _full_name(node.func, code)
    arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
    texts = [str(each.value) for each in arguments if isinstance(each, ast.Constant)]
    return bool(
        _HARMFUL.search(name) or (_OPENS.search(name) and any(map(_EMPTYING_MODE.fullmatch, texts)))
    )


def _may_differ(statement: ast.stmt, reached: list[_Node]) -> bool:
    """Whether a statement only assigns, and might assign other values than in the script."""
    body = statement.body if isinstance(statement, ast.With) else [statement]
    if not all(isinstance(each, (ast.Assign, ast.AnnAssign)) for each in body):
        return False
    words = [
        _full_name(*each) for each in reached if isinstance(each[0], (ast.Name, ast.Attribute))
    ]
    words += [str(node.value) for node, _ in reached if isinstance(node, ast.Constant)]
    called = [_full_name(node.func, code) for node, code in reached if isinstance(node, ast.Call)]
    if any(map(_OF_THE_PROCESS.search, words)):
        return False
    if (
        variables_set_by_script() & set(words)
        or "sys.argv" in words
        or any(map(_CHANGING.search, called))
    ):
        return True
    return any(map(_READING.search, called)) and not any(map(_OF_THE_NODE.search, words))


def variables_set_by_script() -> set[object]:
    """Names the environment variables that may have had another value when the module read them."""
    paths = [each.path for each in source.of_script().assignments]
    return {path[-1][0] for path in paths if path[-2:-1] == ("environ",)}


def _is_small(value: object) -> bool:
    """Large data is read again on the node, and so is an object that must be each process's own."""
    if sys.getsizeof(value, 0) > BUFFER_BYTES or owners.is_process_state(type(value)):
        return False
    watch = Watch(value)
    return watch.size <= BUFFER_BYTES and not watch.error and not watch.has_generator()
