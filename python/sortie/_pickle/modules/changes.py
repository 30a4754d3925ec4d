"""Follows a value in a module that the script may change, and finds such values in libraries."""

from __future__ import annotations

import contextlib
import itertools
import re
import sys
from typing import Callable, Iterator

from ..._node import modules
from ..._node.in_place import has_own_generators
from ..._node.modules import ABSENT, MERGE, PUT, UPDATE, Change, Path
from ..._node.reducers import Reduced
from ..._node.user_code import Unavailable
from .. import owners, source
from ..import_log import READS_MAIN
from ..script.bundles import Bundle
from ..script.call_pickler import CallPickler
from ..script.variables import unpicklable
from ..watch import Watch, is_constant
from .partial import PartialValue

# Data above this size is assumed to be only read, unless some code plainly writes into it.
DOUBTFUL_BYTES = 256 << 10

# What the script assigns in these packages belongs to one process, or travels in its own way.
_EXCLUDED_PACKAGES = ("sys", "sortie", "logging", "concurrent", "multiprocessing")

versions = itertools.count(1)


class Tracked:
    """A value in a module that is sent to the runners, and is checked again at each submit."""

    def __init__(
        self,
        module: str,
        path: Path,
        new_pickler: Callable[[], CallPickler],
        *,
        in_place: bool = False,
        is_required: bool = False,
        is_only_read: bool = False,
        is_sole_source: bool = False,
    ) -> None:
        """The keywords say how the value is applied, and what happens if it cannot be pickled.

        Args:
            in_place: The runner's object gets the value's content, and is not replaced.
            is_required: The submit fails if the value cannot be pickled. Otherwise the members
                that can be pickled are sent.
            is_only_read: No code is seen to write into the value, so a large value is not checked.
            is_sole_source: The runner's import does not make this value. So if the value cannot
                be pickled, a call that uses it fails.
        """
        self._module, self._path = module, path
        self._new_pickler = new_pickler
        self._in_place = in_place
        self._is_required = is_required
        self.is_only_read = is_only_read
        self._is_sole_source = is_sole_source
        self._value = self._read()
        self._pickle()

    def _read(self) -> object:
        try:
            return modules.look_up(self._module, self._path)
        except (AttributeError, LookupError):
            return ABSENT

    def refresh(self) -> bool:
        """Pickles the value again if it has changed, and reports whether it has."""
        value = self._read()
        if value is not self._value and not _is_equal_constant(value, self._value):
            self._value, self._in_place = value, False
        elif self._is_unchanged():
            return False
        self._pickle()
        return True

    def _is_unchanged(self) -> bool:
        if self._watch and not self._watch.unchanged():
            return False
        if self._partial and not self._partial.is_unchanged():
            return False
        return all(bundle.fits(bundle.root) for bundle in self._bundles)

    def _pickle(self) -> None:
        self.change: Change | None = None
        self.error: Exception | None = None
        self.generators: list[object] = []
        self._watch: Watch | None = None
        self._bundles: list[Bundle] = []
        self._partial: PartialValue | None = None
        is_users = owners.is_users(self._module)
        if self._value is ABSENT:
            if is_users:
                self.change = Change(PUT, self._module, self._path, next(versions), b"")
            return
        name = ".".join(link for link in (self._module, *self._path) if isinstance(link, str))
        try:
            self._send(self._value, UPDATE if self._in_place else PUT)
        except Exception as error:
            failure = unpicklable(f"the script has set {name}", self._value, error)
            if self._is_required:
                self.error = failure
            elif self._is_sole_source:
                data = self._new_pickler().dumps(Reduced(Unavailable, str(failure)))
                self.change = Change(PUT, self._module, self._path, next(versions), data)
            elif is_users:
                self._partial = PartialValue(self._value, self._module, name)
                # If this fails, the runner keeps its own value.
                with contextlib.suppress(Exception):
                    self._send(self._partial, MERGE)

    def _send(self, value: object, kind: str) -> None:
        watch = None if is_constant(value) else Watch(value)
        is_doubtful = watch and self.is_only_read and watch.size > DOUBTFUL_BYTES
        self._watch = None if is_doubtful else watch
        pickler = self._new_pickler()
        pickler.inherits, pickler.copied = True, value
        data = pickler.dumps(value)
        self._bundles = list(pickler.bundles.values())
        if not (self._in_place and has_own_generators(value)):
            self.generators = pickler.generators
        self.change = Change(kind, self._module, self._path, next(versions), data)


def _is_equal_constant(value: object, other: object) -> bool:
    """Compares numbers and strings by value, since a property may make a new object each time."""
    return type(value) is type(other) and type(value) in (int, float, str) and value == other


def library_assignments() -> Iterator[tuple[str, Path, bool]]:
    """Yields each place in a library that the script assigns, as in `mp.dps = 50`.

    Each comes as a module, a path, and whether the assignment is at the top level and so surely
    ran.
    """
    script = source.of_script()
    for root, path, in_function in script.assignments:
        module, name = script.imports.get(root, ("", None))
        path = (name, *path) if name else path
        # In `a.b.c = 1`, the module may be `a.b`.
        while path[1:] and sys.modules.get(f"{module}.{path[0]}") is not None and not name:
            module, path = f"{module}.{path[0]}", path[1:]
        if module not in sys.modules or owners.is_users(module) or not isinstance(path[0], str):
            continue
        is_excluded = module.partition(".")[0] in _EXCLUDED_PACKAGES
        if not is_excluded and not {"environ", "rcParams"} & set(path):
            yield module, path, not in_function


def globals_read_by(module: str) -> list[str]:
    """Names the script's globals that one of its modules may read through `__main__`."""
    code = source.of_module(module)
    if not re.search(READS_MAIN, code.text):
        return []
    imported = [name for home, name in code.imports.values() if home == "__main__"]
    names = {*imported, *code.attributes, *code.texts}
    names &= {*source.of_script().used, *owners.script_globals()}
    return [name for name in sorted(map(str, names)) if not name.startswith("__")]
