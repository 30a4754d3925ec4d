"""Reads from the source of the script, or of one of its modules, what that code may change.

A module has no record of what it held when it was imported. So this is how sortie tells a variable
that the script may have changed from one that each node should compute for itself. It goes by names
alone, and where it is in doubt it counts a name as changed.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import linecache
import sys
import threading
import warnings
from types import FrameType
from typing import Any, Iterator, NamedTuple

from .._node.modules import Path
from . import edits, owners

_READING_METHODS = frozenset({"get", "items", "keys", "values", "copy", "index", "count"})
_NAMESPACE_FUNCTIONS = frozenset({"globals", "exec"})


class Assignment(NamedTuple):
    """A statement such as `np.foo.bar = ...`, where `np` is the root."""

    root: str
    path: Path
    in_function: bool


class Source:
    """What one module's code does to names."""

    def __init__(self, is_script: bool) -> None:
        self._is_script = is_script
        self.text = b""
        #: For each imported name, its module, and its name there unless it is the module itself.
        self.imports: dict[str, tuple[str, str | None]] = {}
        #: Each imported module's full name, with its line, which is infinite within a function.
        self.import_lines: list[tuple[str, float]] = []
        #: The body of each function, by its first line.
        self.functions: dict[int, list[ast.stmt]] = {}
        #: The attributes that it reads, of any object.
        self.attributes: set[str] = set()
        #: Its string constants that could be names.
        self.texts: set[str] = set()
        #: The line on which code that runs at the top first uses each name.
        self.first_uses: dict[str, int] = {}
        #: All the names that its code uses.
        self.used: set[str] = set()
        #: The globals, and the variables of closures, that its functions rebind.
        self.rebound: set[str] = set()
        #: The globals that it sets at its top to the result of a call.
        self.computed: set[str] = set()
        #: The attributes that it assigns, on anything but `self`.
        self.assigned: set[str] = set()
        #: The attributes that it deletes from what it has imported.
        self.deleted: set[str] = set()
        #: The names of objects that it writes into.
        self.written: set[str] = set()
        #: The names of objects that it hands to other code, which may write into them.
        self.passed: set[str] = set()
        #: The names of objects whose methods it calls, or through which it loops.
        self.called: set[str] = set()
        #: Whether it reaches its own globals by names that it computes.
        self.is_dynamic = False
        #: Its whole text, or each cell of a notebook.
        self.trees: list[ast.Module] = []
        self.assignments: list[Assignment] = []

    def read(self, text: str | bytes) -> None:
        with contextlib.suppress(SyntaxError, ValueError, RecursionError):  # it has been edited
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                tree = ast.parse(text)
            self._visit(tree, in_function=False)
            self.trees.append(tree)

    def _visit(self, parent: ast.AST, in_function: bool) -> None:
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, ast.Name):
                self.used.add(node.id)
                if not in_function:
                    self.first_uses.setdefault(node.id, node.lineno)
            elif isinstance(node, (ast.Import, ast.ImportFrom)):
                self._note_import(node, in_function)
            elif isinstance(node, (ast.Global, ast.Nonlocal)):
                self.rebound.update(node.names)
            elif isinstance(node, ast.Constant):
                if isinstance(node.value, str) and node.value.isidentifier():
                    self.texts.add(node.value)
            else:
                self._note_changes(node, in_function)
                is_function = isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda))
                self._visit(node, in_function or is_function)

    def _note_import(self, node: ast.Import | ast.ImportFrom, in_function: bool) -> None:
        line = float("inf") if in_function else node.lineno
        for alias in node.names:
            if isinstance(node, ast.ImportFrom):
                module = "." * node.level + (node.module or "")
                self.imports[alias.asname or alias.name] = module, alias.name
                self.import_lines += [(module, line), (f"{module}.{alias.name}", line)]
            else:
                top = alias.name.partition(".")[0]
                self.imports[alias.asname or top] = alias.name if alias.asname else top, None
                self.import_lines.append((alias.name, line))

    def _note_changes(self, node: ast.AST, in_function: bool) -> None:
        if isinstance(node, ast.Attribute):
            self.attributes.add(node.attr)
        elif isinstance(node, ast.FunctionDef):
            first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            self.functions[first_line] = node.body
        elif isinstance(node, (ast.For, ast.comprehension)):
            self._note(self.called, node.iter, in_function)
        if isinstance(node, ast.Subscript) and list(names_of(node.value)) == ["modules", "sys"]:
            self.is_dynamic = True
        if isinstance(node, (ast.Attribute, ast.Subscript)) and not isinstance(node.ctx, ast.Load):
            self._note(self.written, node.value, in_function)
            root, path = chain(node)
            if isinstance(node, ast.Attribute) and root != "self":
                self.assigned.add(node.attr)
                if isinstance(node.ctx, ast.Del) and root in self.imports:
                    self.deleted.add(node.attr)
            if root and path:
                self.assignments.append(Assignment(root, path, in_function))
        elif isinstance(node, ast.AugAssign):
            self._note(self.written, node.target, in_function)
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            # A method whose result is not used is called for its effect.
            self._note(self.written, getattr(node.value.func, "value", None), in_function)
        elif isinstance(node, ast.Call):
            for argument in [*node.args, *(keyword.value for keyword in node.keywords)]:
                self._note(self.passed, argument, in_function, last=True)
            if isinstance(node.func, ast.Attribute) and node.func.attr not in _READING_METHODS:
                self._note(self.called, node.func.value, in_function)
            if isinstance(node.func, ast.Name) and node.func.id in _NAMESPACE_FUNCTIONS:
                self.is_dynamic = True
        elif isinstance(node, (ast.Return, ast.Assign, ast.AnnAssign)):
            self._note(self.passed, node.value, in_function, last=True)
            if isinstance(node.value, ast.Call) and not in_function:
                targets = getattr(node, "targets", None) or [getattr(node, "target", None)]
                self.computed.update(each.id for each in targets if isinstance(each, ast.Name))

    def _note(
        self, names: set[str], node: ast.AST | None, in_function: bool, last: bool = False
    ) -> None:
        """Notes the names in `a.b[c].d`, or only the last of them."""
        found = list(names_of(node))
        # What a module does at its top to its own objects, it does again on a node.
        if not found or not (in_function or self._is_script or found[-1] in self.imports):
            return
        if "__dict__" in found:
            self.passed.update(found)
        for name in found[:1] if last else found:
            names.update([name, self.imports.get(name, ("", None))[1] or name])

    def may_change(self, name: str) -> bool:
        """Whether it could change the object of this name in place."""
        if self._is_script and (name in self.attributes or name in self.imports):
            return True
        return name in self.written or name in self.passed or name in self.called


def names_of(node: ast.AST | None) -> Iterator[str]:
    """Yields the names in `a.b[c].d` from the last to the first, without those in brackets."""
    while isinstance(node, (ast.Attribute, ast.Subscript)):
        if isinstance(node, ast.Attribute):
            yield node.attr
        node = node.value
    if isinstance(node, ast.Name):
        yield node.id


def dotted_name(node: ast.AST) -> list[str]:
    """Splits `a.b.c`, and is empty for any other expression."""
    root, path = chain(node)
    steps = [step for step in path if isinstance(step, str)]
    is_dotted = len(steps) == len(path) and (path or isinstance(node, ast.Name))
    return [root, *steps] if root and is_dotted else []


def chain(node: ast.AST) -> tuple[str, Path]:
    """Splits `a.b["c"]` into its root and its path. The path is empty unless keys are constant."""
    steps: list[Any] = []
    while isinstance(node, (ast.Attribute, ast.Subscript)):
        if isinstance(node, ast.Attribute):
            steps.append(node.attr)
        else:
            key = node.slice if sys.version_info >= (3, 9) else getattr(node.slice, "value", None)
            steps.append((key.value,) if isinstance(key, ast.Constant) else None)
        node = node.value
    root = node.id if isinstance(node, ast.Name) else ""
    return root, () if None in steps else tuple(reversed(steps))


_modules: dict[str, tuple[object, Source]] = {}


def of_module(name: str) -> Source:
    variables = owners.variables_of(sys.modules[name])
    spec = variables.get("__spec__")  # a reload makes a new one
    if name not in _modules or _modules[name][0] is not spec:
        _modules[name] = spec, _of_text(edits.imported_text(name))
    return _modules[name][1]


def follow_autoreload(name: str) -> None:
    """Reads a module again if its new functions have been put into it without an import."""
    text = edits.reloaded_text(name, of_module(name).text)
    if text is not None:
        _modules[name] = _modules[name][0], _of_text(text)


def _of_text(text: bytes) -> Source:
    source = Source(is_script=False)
    source.text = text
    source.read(text)
    return source


def _text_of(path: str) -> str:
    linecache.checkcache(path)
    return "".join(linecache.getlines(path))


class _Script:
    """The script's source, which in a notebook grows by a cell at a time."""

    def __init__(self) -> None:
        self.source = Source(is_script=True)
        self.cells = 0
        file = owners.script_globals().get("__file__")
        command = getattr(sys, "orig_argv", [])
        if isinstance(file, str):
            self.source.read(_text_of(file))
        elif sys.argv[:1] == ["-c"] and len(command) > len(sys.argv):
            self.source.read(command[-len(sys.argv)])


_script = functools.lru_cache(maxsize=None)(_Script)


def of_script() -> Source:
    script, cells = _script(), notebook_cells()
    for cell in cells[script.cells :]:
        script.source.read(cell)
    script.cells = len(cells)
    return script.source


def notebook_cells() -> list[str]:
    """IPython keeps the cells that have run, with their magics made into Python."""
    return owners.script_globals().get("_ih") or []


def script_frames() -> Iterator[FrameType]:
    """Yields the frames of the script's own code in the main thread, from the innermost."""
    main = owners.script_globals()
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame:
        if frame.f_globals is main:
            yield frame
        frame = frame.f_back
