"""Finds the statements by which the script has set up a library, so that runners repeat them.

No list of settings could name every library. So a statement counts if it only calls a library's
function that has a name like `set_options`, with plain arguments, and if the
script cannot have got where it is without running it.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import re
import sys
import threading
from types import FrameType
from typing import TYPE_CHECKING, Any, Callable, Iterator, NamedTuple

from .._node.modules import Change, call_attribute, import_if_there
from . import changes, owners, plugins, source

if TYPE_CHECKING:
    from .pickler import CallPickler

_SETTER = re.compile(
    r"(^|\.)(set|use|enable|disable|register)[^.]*$|config(ure|\.update)?$|^time\.tzset$", re.I
)
# These belong to one process or one node, or are sent in their own way.
_NOT_REPEATED = re.compile(
    r"seed|state|rng|random|thread|device|cuda|gpu|affinity|trace|profile|setup|^matplotlib\.use"
    r"|^(sortie|sys|os|signal|atexit|resource|faulthandler|multiprocessing|concurrent|asyncio"
    r"|logging|loguru|locale|decimal|seaborn|matplotlib\.pyplot|dask|distributed|mpi4py|parsl|cloudpickle)\.",
    re.I,
)
_PLAIN_NODES = (
    *(ast.Constant, ast.Name, ast.Attribute, ast.Tuple, ast.List, ast.Dict, ast.Set, ast.keyword),
    *(ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop, ast.expr_context),
)


class _Statement(NamedTuple):
    module: str
    #: The setter's call, and for a decorator with arguments the call of its result.
    calls: list[ast.Call]
    tree: ast.Module
    is_at_top: bool
    #: The lines at which the script has run it: the rest of its block.
    later_lines: range
    function: str  # in which it is, or "<module>"


class Setters:
    def __init__(self, new_pickler: Callable[[], CallPickler]) -> None:
        self._new_pickler = new_pickler
        self._trees = 0
        self._plugins: set[tuple[str, str]] = set()
        #: The statements that have not been seen to run.
        self.waiting: list[_Statement] = []
        self.changes: list[Change] = []

    def search(self) -> None:
        script = source.of_script()
        for tree in script.trees[self._trees :]:
            self.waiting += _statements(tree, tree, "<module>", script)
        if len(script.trees) > self._trees:
            for plugin, host in set(plugins.unused_imports()) - self._plugins:
                self._plugins.add((plugin, host))
                self._repeat(host, functools.partial(import_if_there, plugin))
        self._trees = len(script.trees)

    def refresh(self) -> bool:
        """Reports whether more statements have run."""
        frames = list(_script_frames())
        count = len(self.changes)
        for statement in list(self.waiting):
            variables = _variables_after(statement, frames)
            if variables is not None:
                self.waiting.remove(statement)
                self._add(statement, variables)
        return len(self.changes) > count

    def _add(self, statement: _Statement, variables: dict[str, Any]) -> None:
        def evaluate(node: ast.expr) -> Any:
            code = compile(ast.Expression(node), "<script>", "eval")
            return eval(code, dict(owners.script_globals()), variables)

        if statement.module not in sys.modules or owners.is_users(statement.module):
            return
        root, *path = source.dotted_name(statement.calls[0].func)
        module, name = source.of_script().imports[root]
        attribute = ".".join(filter(None, [name, *path]))
        with contextlib.suppress(NameError):  # the script has deleted a name since
            arguments = [
                (list(map(evaluate, call.args)), {k.arg: evaluate(k.value) for k in call.keywords})
                for call in statement.calls
            ]
            self._repeat(
                statement.module, functools.partial(call_attribute, module, attribute, arguments)
            )

    def _repeat(self, module: str, action: Callable[[], object]) -> None:
        data, version = self._new_pickler().dumps(action), next(changes.versions)
        self.changes.append(Change(module, (version,), version, data))


def _statements(
    parent: ast.AST, tree: ast.Module, function: str, script: source.Source
) -> Iterator[_Statement]:
    for field in ("body", "orelse", "finalbody", "handlers"):
        block = getattr(parent, field, [])
        for node in block:
            is_function = isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef))
            yield from _statements(node, tree, node.name if is_function else function, script)
            for calls in _calls_of(node):
                module = _library_of(calls[0], script)
                later = range(node.end_lineno + 1, block[-1].end_lineno + 1)
                if module:
                    yield _Statement(module, calls, tree, parent is tree, later, function)


def _calls_of(node: Any) -> Iterator[list[ast.Call]]:
    """A decorator counts as a call whose argument is what it decorates."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        yield [node.value]
    for decorator in getattr(node, "decorator_list", ()):
        name = ast.copy_location(ast.Name(node.name, ast.Load()), node)
        call = ast.Call(decorator, [name], [])
        yield [decorator, call] if isinstance(decorator, ast.Call) else [call]


def _library_of(call: ast.Call, script: source.Source) -> str | None:
    """Returns the module whose setter a call is, if it is one that can be repeated."""
    root, *path = source.dotted_name(call.func) or [""]
    module, name = script.imports.get(root, ("", None))
    full_name = ".".join(filter(None, [module, name, *path]))
    if not module or not _SETTER.search(full_name) or _NOT_REPEATED.search(full_name):
        return None
    nodes = [node for argument in (*call.args, *call.keywords) for node in ast.walk(argument)]
    if not all(map(_is_plain, nodes)) or not all(keyword.arg for keyword in call.keywords):
        return None
    # A package may not import the innermost module by itself.
    loaded = [name for name in _prefixes(full_name) if name in sys.modules]
    return loaded[-1] if loaded else module


def _is_plain(node: ast.AST) -> bool:
    """Whether evaluating it again has no effect. A constructor is taken to have none."""
    if isinstance(node, ast.Call):
        return (source.dotted_name(node.func) or [""])[-1][:1].isupper()
    return isinstance(node, _PLAIN_NODES)


def _prefixes(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts))]


def _script_frames() -> Iterator[FrameType]:
    main = owners.script_globals()
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame:
        if frame.f_globals is main:
            yield frame
        frame = frame.f_back


def _variables_after(statement: _Statement, frames: list[FrameType]) -> dict[str, Any] | None:
    """Returns the local variables around a statement that has run, and None for any other."""
    if statement.tree is not source.of_script().trees[-1]:  # an earlier cell has run to its end
        return {} if statement.is_at_top else None
    for frame in frames:
        if frame.f_code.co_name == statement.function and frame.f_lineno in statement.later_lines:
            return dict(frame.f_locals)
    return None
