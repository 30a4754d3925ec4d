"""Finds the top-level statements of a user's module that a runner must not run again.

A forked process does not import a module a second time, but a runner does. That could empty a file
that the script has written, give each runner a lock of its own, or put a different time into the
name of a folder. So the runner skips such a statement, and takes the script's values for the names
that the statement sets. _node/user_code.py is the other end.
"""

from __future__ import annotations

import ast
import re
import sys
from types import FunctionType
from typing import Any, Iterator, Tuple

from ..._node.large import BUFFER_BYTES
from .. import owners, source
from ..source import syntax
from ..watch import Watch, is_constant

# These calls do harm when they are repeated, or make an object that is useless unless it is shared.
_HARMFUL = re.compile(
    r"\.(rmtree|unlink|write_text|write_bytes|truncate)$|^os\.remove$|^(input|getpass\.getpass)$"
    r"|multiprocessing\.(\w+\.)?(Raw)?(Value|Array|R?Lock|\w*Semaphore|\w*Queue|Event|Barrier"
    r"|Condition|Manager|Pool|SharedMemory)$"
)
# These calls do harm if they are given a mode that empties a file.
_OPENS = re.compile(r"(open|File|Dataset|memmap|Handler|\.add|basicConfig|Store|Trajectory)$")
_EMPTYING_MODE = re.compile(r"[wx][bt+-]*")
# These calls may return a different value later.
_CHANGING = re.compile(
    r"(^|\.)(time|time_ns|strftime|now|utcnow|today|uuid\d|parse_(known_)?args)$|random\."
)
# These calls read files, which may have changed, or be looked for in another directory.
_READING = re.compile(r"(^|\.)(open|read\w*|load\w*|\w+_load)$")
# A statement with one of these words is meant to differ between processes, or between nodes.
_OF_THE_PROCESS = re.compile(r"getpid|hostname|uname|cuda|cpu_count|affinity|RANK|^SORTIE_")
_OF_THE_NODE = re.compile(r"environ|getenv|^/(proc|sys|dev|etc|tmp)\b")

# A node of a syntax tree, and the module that it is in.
_Node = Tuple[ast.AST, source.Source]

_DEFINITIONS = (*syntax.FUNCTIONS, ast.ClassDef, ast.Import, ast.ImportFrom)


def skipped_statements(module: str) -> dict[tuple[int, int], list[str]]:
    """Returns the names that each skipped statement sets, by the statement's line and column."""
    code = source.of_module(module)
    variables = owners.variables_of(sys.modules[module])
    skipped = {}
    # The names that harmful statements set. A later statement that uses one is skipped too.
    missing: set[str] = set()
    # The names that a later statement still changes. The script has only their final values, so all
    # statements that lead to those values are skipped.
    unfinished: set[str] = set()
    statements = list(_statements(code.trees[0].body if code.trees else []))
    last_changes = {
        name: (each.lineno, each.col_offset)
        for each in statements
        for name in _changed_by(each, variables)
    }
    for statement in statements:
        nodes = list(ast.walk(statement))
        names = [
            name for name in _names_set(nodes) if name in variables and name not in code.imports
        ]
        mentioned = syntax.names_within(statement)
        used = {node.id for node in nodes if isinstance(node, ast.Name) and not _is_stored(node)}
        reached = [(node, code) for node in nodes] + list(_called_nodes(nodes, variables, set()))
        may_differ = mentioned & unfinished or _may_differ(statement, reached)
        if used & missing or any(_is_harmful(*each) for each in reached):
            missing.update(name for name in names if not is_constant(variables[name]))
        elif may_differ and all(_is_small(variables[name]) for name in names):
            missing.difference_update(names)
        else:
            continue
        place = statement.lineno, statement.col_offset
        skipped[place] = names
        unfinished.difference_update(names)
        unfinished.update(name for name in names if last_changes.get(name, place) > place)
    return skipped


def _changed_by(statement: ast.stmt, variables: dict[str, Any]) -> list[str]:
    """Lists the names that a statement changes. Calling a path's `mkdir`, say, changes none."""
    names = _names_set(list(ast.walk(statement)))
    if not isinstance(statement, ast.Expr):
        return names
    kinds: dict[str, Any] = {name: type(variables.get(name)) for name in names}
    return [name for name in names if kinds[name].__hash__ in (None, object.__hash__)]


def _statements(block: list[Any]) -> Iterator[ast.stmt]:
    """Yields the statements that an import may run, apart from definitions and imports."""
    for node in block:
        if isinstance(node, (ast.If, ast.Try, ast.ExceptHandler)):
            if not _is_main_guard(node):
                for field in ("body", "handlers", "orelse", "finalbody"):
                    yield from _statements(getattr(node, field, []))
        elif not any(isinstance(each, _DEFINITIONS) for each in ast.walk(node)):
            yield node


def _is_main_guard(node: ast.AST) -> bool:
    test = getattr(node, "test", node)
    return "__name__" in syntax.dotted_name(getattr(test, "left", node))


def _called_nodes(
    nodes: list[ast.AST], variables: dict[str, Any], seen: set[object]
) -> Iterator[_Node]:
    """Follows calls into the user's functions and constructors, and yields the nodes there."""
    for call in [node for node in nodes if isinstance(node, ast.Call)]:
        root, *path = syntax.dotted_name(call.func) or [""]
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
        inner = [node for statement in code.body_of(callee) for node in _surely_run(statement)]
        yield from ((node, code) for node in inner)
        yield from _called_nodes(inner, callee.__globals__, seen)


def _surely_run(statement: ast.stmt) -> Iterator[ast.AST]:
    """Yields a statement's nodes. If it has a branch, its calls are left out.

    Such calls may only fill a cache. They do count if the statement removes a folder.
    """
    nodes = list(ast.walk(statement))
    has_branch = any(isinstance(node, (ast.If, ast.Try)) for node in nodes)
    removes = any(
        "rmtree" in (getattr(node, "id", ""), getattr(node, "attr", "")) for node in nodes
    )
    return (node for node in nodes if removes or not has_branch or not isinstance(node, ast.Call))


def _is_stored(node: Any) -> bool:
    return isinstance(node.ctx, ast.Store)


def _names_set(nodes: list[ast.AST]) -> list[str]:
    """Lists the names that a statement sets or writes into, except the files of a `with`."""
    files = {id(node.optional_vars) for node in nodes if isinstance(node, ast.withitem)}
    hidden = {node.id for node in nodes if id(node) in files and isinstance(node, ast.Name)}
    names = []
    for node in nodes:
        if isinstance(node, (ast.Name, ast.Attribute, ast.Subscript)) and _is_stored(node):
            names += list(syntax.names_of(node))[-1:]
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            names += list(syntax.names_of(getattr(node.value.func, "value", None)))[-1:]
    return [name for name in dict.fromkeys(names) if name not in hidden]


def _is_harmful(node: ast.AST, code: source.Source) -> bool:
    if not isinstance(node, ast.Call):
        return False
    name = code.full_name(node.func)
    texts = [
        str(each.value) for each in syntax.arguments_of(node) if isinstance(each, ast.Constant)
    ]
    return bool(
        _HARMFUL.search(name) or (_OPENS.search(name) and any(map(_EMPTYING_MODE.fullmatch, texts)))
    )


def _may_differ(statement: ast.stmt, reached: list[_Node]) -> bool:
    """Whether a statement only assigns, and might assign other values than in the script."""
    body = statement.body if isinstance(statement, ast.With) else [statement]
    if not all(isinstance(each, (ast.Assign, ast.AnnAssign)) for each in body):
        return False
    named = (ast.Name, ast.Attribute)
    words = [code.full_name(node) for node, code in reached if isinstance(node, named)]
    words += [str(node.value) for node, _ in reached if isinstance(node, ast.Constant)]
    called = [code.full_name(node.func) for node, code in reached if isinstance(node, ast.Call)]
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
    """Returns the names of the environment variables that the script assigns."""
    paths = [each.path for each in source.of_script().assignments]
    return {path[-1][0] for path in paths if path[-2:-1] == ("environ",)}


def _is_small(value: object) -> bool:
    """Whether a value is worth sending. Large data and process state are made again on the node."""
    if sys.getsizeof(value, 0) > BUFFER_BYTES or owners.is_process_state(type(value)):
        return False
    watch = Watch(value)
    return watch.size <= BUFFER_BYTES and not watch.error and not watch.has_generator()
