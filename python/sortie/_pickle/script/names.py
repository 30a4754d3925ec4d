"""Finds the names that a function's code uses."""

from __future__ import annotations

import dis
import functools
import re
import sys
from types import CodeType
from typing import NamedTuple

# With one of these, code can reach any global of the script by a computed name.
_LOOKING_FUNCTIONS = frozenset({"globals", "eval", "exec"})
_LOOKING_ATTRIBUTES = frozenset({"__subclasses__", "get_type_hints", "__main__"})
# These methods take an expression as a string, which may name globals.
_EXPRESSION_METHODS = frozenset({"query", "eval", "evaluate"})
# The endings of the instructions that use a global. A class body reads globals with LOAD_NAME.
_USES_GLOBAL = ("_GLOBAL", "_GLOBALS", "LOAD_NAME")
_SET_BY_IMPORT = ("__name__", "__file__", "__builtins__", "__spec__", "__loader__")


class Names(NamedTuple):
    globals: tuple[str, ...]
    stored: frozenset[str]  # the globals that it rebinds
    all: frozenset[str]  # the globals, and also attributes and imported names
    words: frozenset[str]  # the words in its string constants
    imports: frozenset[str]  # the modules that it imports

    def looks_up_globals(self) -> bool:
        return (
            not _LOOKING_FUNCTIONS.isdisjoint(self.globals)
            or not _LOOKING_ATTRIBUTES.isdisjoint(self.all)
            or {"sys", "modules", "__name__"} <= self.all
        )

    def in_expressions(self) -> frozenset[str]:
        """Returns the words that text such as `df.query("x > @limit")` may use as globals."""
        uses_text = self.looks_up_globals() or not _EXPRESSION_METHODS.isdisjoint(self.all)
        return self.words if uses_text else frozenset()


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    """Collects the names in some code, and in the functions and classes that it defines."""
    instructions = list(dis.get_instructions(code))
    used = [each.argval for each in instructions if each.opname.endswith(_USES_GLOBAL)]
    stored = {each.argval for each in instructions if each.opname == "STORE_GLOBAL"}
    imports = {each.argval for each in instructions if each.opname == "IMPORT_NAME"}
    every, words = set(code.co_names), set()
    for constant in code.co_consts:
        if isinstance(constant, str):
            words.update(re.findall(r"[^\W\d]\w*", constant))
        elif isinstance(constant, CodeType):
            inner = names_in(constant)
            used += inner.globals
            stored |= inner.stored
            every |= inner.all
            words |= inner.words
            imports |= inner.imports
    used = [name for name in dict.fromkeys(used) if name not in _SET_BY_IMPORT]
    return Names(tuple(used), *map(frozenset, (stored, every, words, imports)))


def submodules(packages: list[str], names: set[str]) -> list[str]:
    """Lists the loaded submodules that code with these names could reach as attributes."""
    reached = list(packages)
    for parent in reached:
        children = [f"{parent}.{name}" for name in sorted(names)]
        reached += [child for child in children if sys.modules.get(child) is not None]
    return reached[len(packages) :]
