"""Reads from the source of the script, or of one of its modules, what that code may change.

A module has no record of what it held when it was imported. So its source is the only way to tell a
variable that the script may have changed from a variable that each node should compute for itself.
The reading goes by names alone, and in doubt it counts a name as changed.

Start with `of_script` and `of_module`, which parse each text once. `edits` finds the text that the
script really imported, and `syntax` holds the parser.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import linecache
import sys
import threading
from types import FrameType, FunctionType
from typing import Iterator, NamedTuple

from ..._node.modules import Path
from .. import owners
from . import edits
from .syntax import FUNCTIONS, arguments_of, chain, dotted_name, names_of, parsed

_READING_METHODS = frozenset({"get", "items", "keys", "values", "copy", "index", "count"})
_NAMESPACE_FUNCTIONS = frozenset({"globals", "exec"})


class Assignment(NamedTuple):
    """A statement such as `np.foo.bar = ...`, whose root is `np`."""

    root: str
    path: Path
    in_function: bool


class Source:
    """What the code of one module, or of the script, does with each name."""

    def __init__(self, text: bytes | None = None) -> None:
        """Takes the text of a module. The script has none at first, and gets it through `read`."""
        self._is_script = text is None
        self.text = text or b""
        #: For each imported name, the module that it comes from and its name in that module. The
        #: second is None if the name stands for the module itself.
        self.imports: dict[str, tuple[str, str | None]] = {}
        #: The full name of each imported module with the import's line. Inside a function the line
        #: counts as infinite.
        self.import_lines: list[tuple[str, float]] = []
        #: Each function, by the line on which its code starts.
        self.functions: dict[int, ast.FunctionDef] = {}
        #: The attributes that it reads, of any object.
        self.attributes: set[str] = set()
        #: Its string constants that could be names.
        self.texts: set[str] = set()
        #: For each name, the first line at the top level that uses it.
        self.first_uses: dict[str, int] = {}
        #: All the names that its code uses.
        self.used: set[str] = set()
        #: The globals, and the variables of closures, that its functions rebind.
        self.rebound: set[str] = set()
        #: The globals that it sets to the result of a call, at the top level.
        self.computed: set[str] = set()
        #: The attributes that it assigns, on anything but `self`.
        self.assigned: set[str] = set()
        #: The attributes that it deletes from what it has imported.
        self.deleted: set[str] = set()
        #: The names of objects that it writes into.
        self.written: set[str] = set()
        #: The names of objects that it hands to other code, which may write into them.
        self.passed: set[str] = set()
        #: The names of objects whose methods it calls, or over which it loops.
        self.called: set[str] = set()
        #: Whether it reaches its own globals by names that it computes.
        self.is_dynamic = False
        #: The syntax tree of its whole text, or of each cell of a notebook.
        self.trees: list[ast.Module] = []
        self.assignments: list[Assignment] = []
        #: How many of a notebook's cells have been read.
        self.cells = 0
        if text is not None:
            self.read(text)

    def read(self, text: str | bytes) -> None:
        tree = parsed(text)
        if tree:
            with contextlib.suppress(RecursionError):
                self._visit(tree, in_function=False)
                self.trees.append(tree)

    def body_of(self, function: FunctionType) -> list[ast.stmt]:
        node = self.functions.get(function.__code__.co_firstlineno)
        return node.body if node else []

    def full_name(self, node: ast.AST) -> str:
        """Spells out a name by the imports, so that `np.load` becomes `numpy.load`."""
        root, *path = dotted_name(node) or ["", getattr(node, "attr", "")]
        origin = filter(None, self.imports[root]) if root in self.imports else [root]
        return ".".join([*origin, *path])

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
                is_function = isinstance(node, (*FUNCTIONS, ast.Lambda))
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
            self.functions[first_line] = node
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
            for argument in arguments_of(node):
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
        """Adds the names in `a.b[c].d` to a set, or with `last` only `d`."""
        found = list(names_of(node))
        # Whatever a module does to its own objects at the top level, it does again on a node.
        if not found or not (in_function or self._is_script or found[-1] in self.imports):
            return
        if "__dict__" in found:
            self.passed.update(found)
        for name in found[:1] if last else found:
            names.update([name, self.imports.get(name, ("", None))[1] or name])

    def may_change(self, name: str) -> bool:
        """Whether this code could change the object of this name in place."""
        if self._is_script and (name in self.attributes or name in self.imports):
            return True
        return name in self.written or name in self.passed or name in self.called


_modules: dict[str, tuple[object, Source]] = {}


def of_module(name: str) -> Source:
    variables = owners.variables_of(sys.modules[name])
    spec = variables.get("__spec__")  # a reload makes a new spec
    if name not in _modules or _modules[name][0] is not spec:
        _modules[name] = spec, Source(edits.imported_text(name))
    return _modules[name][1]


def follow_autoreload(name: str) -> None:
    """Reads a module again if IPython has put new functions into it without an import."""
    text = edits.reloaded_text(name, of_module(name).text)
    if text is not None:
        _modules[name] = _modules[name][0], Source(text)


@functools.lru_cache(maxsize=None)
def _script() -> Source:
    """Reads the script's file, or the command of `python -c`."""
    script = Source()
    file = owners.script_globals().get("__file__")
    command = getattr(sys, "orig_argv", [])
    if isinstance(file, str):
        # linecache also finds a script whose relative path has gone stale after a chdir.
        linecache.checkcache(file)
        script.read("".join(linecache.getlines(file)))
    elif sys.argv[:1] == ["-c"] and len(command) > len(sys.argv):
        script.read(command[-len(sys.argv)])
    return script


def of_script() -> Source:
    """Returns the script's source, which in a notebook grows by a cell at a time."""
    script = _script()
    for cell in notebook_cells()[script.cells :]:
        script.read(cell)
    script.cells = len(notebook_cells())
    return script


def notebook_cells() -> list[str]:
    """Returns the cells that have run. IPython has already turned their magics into Python."""
    return owners.script_globals().get("_ih") or []


def script_frames() -> Iterator[FrameType]:
    """Yields the frames of the script's own code in the main thread, from the innermost."""
    main = owners.script_globals()
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame:
        if frame.f_globals is main:
            yield frame
        frame = frame.f_back
