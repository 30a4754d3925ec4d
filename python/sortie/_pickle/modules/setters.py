"""Finds the statements by which the script has configured a library, so that runners repeat them.

No list of settings could cover every library. So a statement counts if it only calls a library
function with a name like `set_options`, if its arguments are plain, and if the script cannot have
got where it is without running the statement. When that is unclear, the user gets a warning.
"""

from __future__ import annotations

import ast
import collections
import functools
import re
import sys
from types import FrameType
from typing import Any, Callable, Iterator, NamedTuple

from ..._node.modules import CALL, Change, call_attribute, import_if_there
from .. import owners, source
from ..script.call_pickler import CallPickler
from ..source import syntax
from . import changes, plugins

_SETTER = re.compile(
    r"(^|\.)(set|use|enable|disable|register)[^.]*$|config(ure|\.update)?$|^time\.tzset$", re.I
)
# Setters with these words belong to one process or one node, or are sent in their own way.
_NOT_REPEATED = re.compile(
    r"seed|state|rng|random|thread|device|cuda|gpu|affinity|trace|profile|setup"
    r"|password|secret|token|key|auth|login|experiment|_tag|^matplotlib\.use"
    r"|^(sortie|sys|os|signal|atexit|resource|faulthandler|multiprocessing|concurrent|asyncio"
    r"|logging|loguru|locale|decimal|seaborn|matplotlib\.pyplot|dask|distributed|mpi4py|parsl|cloudpickle)\.",
    re.I,
)
# The key under which a statement's variables hold the line that the script has reached.
_LINE = "the line"
_PLAIN_NODES = (
    *(ast.Constant, ast.Name, ast.Attribute, ast.Tuple, ast.List, ast.Dict, ast.Set, ast.keyword),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.boolop, ast.Compare, ast.cmpop, ast.Subscript),
    *(getattr(ast, "Index", ast.Constant), ast.operator, ast.unaryop, ast.expr_context),
)


class _Statement(NamedTuple):
    module: str
    #: The setter's call. For a decorator with arguments, the call of its result follows.
    calls: list[ast.Call]
    tree: ast.Module
    function: str  # the function that the statement is in, or "<module>"
    #: The statement and then the statements around it, each with the block that holds it.
    nesting: list[tuple[Any, list[Any]]]


class _Unknown(Exception):
    """There is no telling whether a statement has run, or with which values."""


class Setters:
    """The script's setter calls, as changes that runners apply."""

    def __init__(self, new_pickler: Callable[[], CallPickler]) -> None:
        self._new_pickler = new_pickler
        self._trees = 0
        #: The modules that the script imports only for their effect.
        self.plugins: set[str] = set()
        #: The statements that may yet run, or run again.
        self.waiting: list[_Statement] = []
        #: The changes, in the order in which their statements last ran.
        self.changes: dict[object, Change] = {}

    def search(self) -> None:
        """Reads the part of the script that is new, which in a notebook is the latest cells."""
        script = source.of_script()
        if len(script.trees) == self._trees:
            return
        for tree in script.trees[self._trees :]:
            found = _statements(tree, tree, "<module>", [], script)
            self.waiting += [each for each in found if not owners.is_users(each.module)]
        for plugin, host in plugins.unused_imports():
            self.plugins.add(plugin)
            self._repeat((plugin, host), host, functools.partial(import_if_there, plugin))
        self._trees = len(script.trees)

    def refresh(self) -> bool:
        """Reports whether any of the statements has run since the last submit."""
        frames = list(source.script_frames())
        changed = False
        for statement in list(self.waiting):
            try:
                variables = _variables_after(statement, frames)
                if variables is None or statement.module not in sys.modules:
                    continue
                changed |= self._add(statement, variables)
            except _Unknown:
                if statement.calls[0] not in self.changes:
                    _warn(statement)
            else:
                if statement.function != "<module>" or _is_in_loop(statement):
                    continue
            self.waiting.remove(statement)
        return changed

    def _add(self, statement: _Statement, variables: dict[str, Any]) -> bool:
        root, *path = syntax.dotted_name(statement.calls[0].func)
        module, name = source.of_script().imports[root]
        attribute = ".".join(filter(None, [name, *path]))
        evaluate = functools.partial(_evaluate, statement, variables)
        arguments = [
            (list(map(evaluate, call.args)), {k.arg: evaluate(k.value) for k in call.keywords})
            for call in statement.calls
        ]
        action = functools.partial(call_attribute, module, attribute, arguments)
        return self._repeat(statement.calls[0], statement.module, action)

    def _repeat(self, key: object, module: str, action: Callable[[], object]) -> bool:
        """Has runners call `action` once they have imported a module.

        Reports whether that is new.
        """
        try:
            data = self._new_pickler().dumps(action)
        except Exception as error:
            raise _Unknown from error
        if key in self.changes and self.changes[key].data == data:
            return False
        self.changes.pop(key, None)
        version = next(changes.versions)
        self.changes[key] = Change(CALL, module, ((version,),), version, data)
        return True


def _warn(statement: _Statement) -> None:
    call = statement.calls[0]
    print(
        f"sortie: warning: calls may lack what `{'.'.join(syntax.dotted_name(call.func))}` sets on "
        f"line {call.lineno}, as it is not clear from the script whether that ran, or with which "
        "values; repeat it in the executor's initializer",
        file=sys.stderr,
    )


def _evaluate(statement: _Statement, variables: dict[str, Any], expression: ast.expr) -> Any:
    """Evaluates an expression again, provided that its names have not been rebound since."""
    outermost = statement.nesting[-1][1]
    reached = min(variables.get(_LINE, sys.maxsize), outermost[-1].end_lineno)
    rebound = {
        node.id
        for node in ast.walk(ast.Module(outermost, []))
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        if expression.lineno < node.lineno <= reached
    }
    if not all(map(_is_plain, ast.walk(expression))) or rebound & syntax.names_within(expression):
        raise _Unknown
    try:
        code = compile(ast.Expression(expression), "<script>", "eval")
        return eval(code, {}, collections.ChainMap(variables, owners.script_globals()))
    except Exception as error:
        raise _Unknown from error


def _statements(
    parent: Any, tree: ast.Module, function: str, outer: list[Any], script: source.Source
) -> Iterator[_Statement]:
    for field in ("body", "orelse", "finalbody", "handlers"):
        block = getattr(parent, field, [])
        for node in block:
            nesting = [(node, block), *outer]
            if isinstance(node, syntax.FUNCTIONS):
                yield from _statements(node, tree, node.name, [], script)
            else:
                yield from _statements(node, tree, function, nesting, script)
            for calls in _calls_of(node):
                module = _library_of(calls[0], script)
                if module:
                    yield _Statement(module, calls, tree, function, nesting)


def _is_in_loop(statement: _Statement) -> bool:
    return any(isinstance(node, (ast.For, ast.While)) for node, _ in statement.nesting)


def _calls_of(node: Any) -> Iterator[list[ast.Call]]:
    """Yields the calls that a statement makes. A decorator is a call of what it decorates."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        yield [node.value]
    for decorator in getattr(node, "decorator_list", ()):
        name = ast.copy_location(ast.Name(node.name, ast.Load()), node)
        call = ast.Call(decorator, [name], [])
        yield [decorator, call] if isinstance(decorator, ast.Call) else [call]


def _library_of(call: ast.Call, script: source.Source) -> str | None:
    """Returns the module whose setter a call is, or None if the call is not to be repeated."""
    root, *_ = syntax.dotted_name(call.func) or [""]
    module, _name = script.imports.get(root, ("", None))
    full_name = script.full_name(call.func)
    if not module or not _SETTER.search(full_name) or _NOT_REPEATED.search(full_name):
        return None
    if not all(keyword.arg for keyword in call.keywords):
        return None
    # The innermost module is taken, because importing its package may not import it.
    package = full_name.rpartition(".")[0]
    while package and package not in sys.modules:
        package = package.rpartition(".")[0]
    return package or module


def _is_plain(node: ast.AST) -> bool:
    """Whether evaluating a node again has no side effect. A constructor is assumed to have none."""
    if isinstance(node, ast.Call):
        return (syntax.dotted_name(node.func) or [""])[-1][:1].isupper()
    return isinstance(node, _PLAIN_NODES)


def _variables_after(statement: _Statement, frames: list[FrameType]) -> dict[str, Any] | None:
    """Returns the local variables around a statement, or None if it has not run."""
    if statement.tree is source.of_script().trees[-1]:
        frame = next((each for each in frames if each.f_code.co_name == statement.function), None)
        if frame is None or frame.f_lineno <= statement.nesting[0][0].end_lineno:
            return None
        local = {} if frame.f_locals is frame.f_globals else frame.f_locals
        variables = {**local, _LINE: frame.f_lineno}
    elif statement.function == "<module>":  # an earlier cell has run to its end
        variables = {_LINE: sys.maxsize}
    else:
        return None
    for (_, block), (outer, _) in zip(statement.nesting, statement.nesting[1:]):
        if variables[_LINE] <= block[-1].end_lineno:
            break
        # The script is past this block, and may never have entered it.
        if isinstance(outer, ast.If):
            if bool(_evaluate(statement, variables, outer.test)) != (block is outer.body):
                return None
        elif not isinstance(outer, (ast.With, ast.Try, ast.ClassDef)) or block is not outer.body:
            raise _Unknown
    return variables
