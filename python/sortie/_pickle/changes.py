"""Finds the values that the script may have changed in its modules, and in libraries."""

from __future__ import annotations

import itertools
import operator
import os
import sys
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Callable, Iterable, Iterator

from .._node import modules
from .._node.modules import ABSENT, Change, Path
from .._node.reducers import LRU_CACHE
from . import owners, source
from .variables import unpicklable
from .watch import Watch, is_constant

if TYPE_CHECKING:
    from .pickler import CallPickler

# Unless some code plainly writes into it, data above this size is taken to be only read.
_DOUBTFUL_BYTES = 256 << 10

versions = itertools.count(1)


class Tracked:
    """A value of a module that travels, and is looked at again at each submit."""

    def __init__(
        self,
        module: str,
        path: Path,
        new_pickler: Callable[[], CallPickler],
        *,
        in_place: bool = False,
        is_required: bool = False,
        is_only_read: bool = False,
    ) -> None:
        """A required value that cannot travel is an error. Any other is left to each node."""
        self._module, self._path, self._new_pickler = module, path, new_pickler
        self._in_place, self._is_required, self.is_only_read = in_place, is_required, is_only_read
        self._value = self._read()
        self._pickle()

    def _read(self) -> object:
        try:
            return modules.look_up(self._module, self._path)
        except (AttributeError, LookupError):
            return ABSENT

    def refresh(self) -> bool:
        """Reports whether it has changed."""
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
        return all(bundle.fits(bundle.root) for bundle in self._bundles)

    def _pickle(self) -> None:
        self.change: Change | None = None
        self.error: Exception | None = None
        self.generators: list[object] = []
        self._watch, self._bundles = None, []
        if self._value is ABSENT:
            if owners.is_users(self._module):
                self.change = Change(self._module, self._path, next(versions), b"")
            return
        watch = None if is_constant(self._value) else Watch(self._value)
        if not (watch and self.is_only_read and watch.size > _DOUBTFUL_BYTES):
            self._watch = watch
        pickler = self._new_pickler()
        pickler.inherits, pickler.copied = True, self._value
        try:
            data = pickler.dumps(self._value)
        except Exception as error:
            if self._is_required:
                name = ".".join(
                    step for step in (self._module, *self._path) if isinstance(step, str)
                )
                self.error = unpicklable(f"the script has set {name}", self._value, error)
            return
        self._bundles, self.generators = list(pickler.bundles.values()), pickler.generators
        self.change = Change(self._module, self._path, next(versions), data, self._in_place)


def _is_equal_constant(value: object, other: object) -> bool:
    """A property may make a new object each time."""
    return type(value) is type(other) and type(value) in (int, float, str) and value == other


class UserModule:
    """One of the user's own modules that calls can reach."""

    def __init__(self, name: str, new_pickler: Callable[[], CallPickler]) -> None:
        self.name = name
        self.reloads = 0
        self.tracked: dict[Path, Tracked] = {}
        self._new_pickler = new_pickler
        self._variables = owners.variables_of(sys.modules[name])
        self._seen = dict(self._variables)
        self.file = os.path.abspath(self._variables["__file__"])

    def track(self, path: Path, **how: bool) -> None:
        if path not in self.tracked:
            self.tracked[path] = Tracked(self.name, path, self._new_pickler, **how)

    def track_imported(self, name: str) -> None:
        """Calls use the object by a name of the script, so no change in it may be missed."""
        if (name,) in self.tracked and self.tracked[name,].is_only_read:
            del self.tracked[name,]
        self.track((name,), in_place=name not in source.of_module(self.name).rebound)

    def search(self, writers: list[source.Source]) -> None:
        """Tracks what the source of the module, or of those who import it, may have changed."""
        own, script = source.of_module(self.name), source.of_script()
        sources = [own, script, *writers]
        is_open = own.is_dynamic or any(_is_handed_on(self.name, each) for each in sources)
        for name in script.deleted - self._variables.keys():
            self.track((name,))
        for name, value in list(self._variables.items()):
            if name.startswith("__"):
                continue
            assigned = any(name in each.assigned for each in sources)
            rebound = name in own.rebound or (is_open and _is_data(value))
            if assigned or rebound:
                self._track_rebound(name, value, own, sources, assigned)
            elif _is_data(value):
                self._track_object((name,), value, sources)
            if isinstance(value, type) and value.__module__ == self.name:
                self._search_class(name, value, sources)

    def _track_rebound(
        self,
        name: str,
        value: object,
        own: source.Source,
        sources: list[source.Source],
        assigned: bool,
    ) -> None:
        if not assigned and name in own.computed and _holds_state(value):
            return  # each process has made its own
        # Unless a statement rebinds it, it is most likely the object that others imported.
        in_place = not assigned and name not in own.rebound
        only_read = not any(name in each.written for each in sources)
        if (
            in_place
            and only_read
            and not is_constant(value)
            and Watch(value).size > _DOUBTFUL_BYTES
        ):
            return
        required = name in source.of_script().assigned
        self.track((name,), in_place=in_place, is_required=required, is_only_read=only_read)

    def _track_object(
        self, path: tuple[str, ...], value: object, sources: list[source.Source]
    ) -> None:
        if is_constant(value) or not any(each.may_change(path[-1]) for each in sources):
            return
        if not modules.is_changeable(value) or owners.is_process_state(type(value)):
            return
        watch = Watch(value)
        is_written = any(path[-1] in each.written for each in sources)
        if is_written or (watch.size <= _DOUBTFUL_BYTES and not watch.has_generator()):
            self.track(path, in_place=True)

    def _search_class(self, name: str, cls: type, sources: list[source.Source]) -> None:
        is_open = any(not each.passed.isdisjoint({name, "cls"}) for each in sources)
        for attribute, value in list(vars(cls).items()):
            if (attribute.startswith("_") and attribute.endswith("_")) or attribute == "_abc_impl":
                continue
            is_plain = (
                _is_data(value) and not hasattr(type(value), "__get__") and type(value) is not cls
            )
            if (
                any(attribute in each.assigned for each in sources)
                and (is_plain or callable(value))
            ) or (is_plain and is_open and is_constant(value) and not hasattr(cls, "__members__")):
                self.track((name, attribute))
            elif is_plain and not hasattr(cls, "__members__"):
                self._track_object((name, attribute), value, sources)

    def refresh(self) -> bool:
        """Tracks the variables that have been rebound since the last look. Reports any change."""
        variables, seen = self._variables, self._seen
        if len(variables) == len(seen) and all(
            map(operator.is_, variables.values(), seen.values())
        ):
            return False
        self._seen = dict(variables)
        if variables.get("__spec__") is not seen.get("__spec__"):
            self.reloads += 1
            self.tracked.clear()
            return True
        for name in seen.keys() - variables.keys():
            self.track((name,))
        for name, value in self._seen.items():
            is_new = value is not seen.get(name, ABSENT)
            if is_new and not name.startswith("__") and not isinstance(value, ModuleType):
                self.track((name,), is_only_read=True)
        return True

    def uses(self) -> Iterator[str]:
        """Yields the names of the modules that it has imported, or that its functions may."""
        for value in list(self._variables.values()):
            yield owners.home_of(value)
        package = self._variables.get("__package__") or ""
        for name, _ in source.of_module(self.name).import_lines:
            yield _absolute(name, package)


def _is_data(value: object) -> bool:
    return not issubclass(type(value), (type, ModuleType, FunctionType, LRU_CACHE))


def _holds_state(value: object) -> bool:
    return owners.is_process_state(type(value)) or Watch(value).has_generator()


def _is_handed_on(module: str, writer: source.Source) -> bool:
    """Whether code passes the module itself to a function, such as `setattr`."""
    return module.rpartition(".")[2] in writer.passed or any(
        name in writer.passed and imported == (module, None)
        for name, imported in writer.imports.items()
    )


def _absolute(name: str, package: str) -> str:
    rest = name.lstrip(".")
    level = len(name) - len(rest)
    if not level:
        return name
    return ".".join(filter(None, [package.rsplit(".", level - 1)[0], rest]))


def importers_of(names: Iterable[str]) -> list[source.Source]:
    """Returns the sources of the user's modules that hold one of these, or something from it."""
    wanted = set(names)
    return [
        source.of_module(name)
        for name, variables in owners.importable_modules()
        if owners.is_users(name)
        and (name in wanted or not wanted.isdisjoint(map(owners.home_of, list(variables.values()))))
    ]


def library_assignments() -> Iterator[tuple[str, Path, bool]]:
    """Yields what the script sets in libraries, as in `mp.dps = 50`, and whether it surely did."""
    script = source.of_script()
    for root, path, in_function in script.assignments:
        module, name = script.imports.get(root, ("", None))
        path = (name, *path) if name else path
        while path[1:] and sys.modules.get(f"{module}.{path[0]}") is not None and not name:
            module, path = f"{module}.{path[0]}", path[1:]
        if module not in sys.modules or owners.is_users(module) or not isinstance(path[0], str):
            continue
        # These belong to one process, or travel in their own way.
        is_apart = module.partition(".")[0] in ("sys", "sortie", "concurrent", "multiprocessing")
        if not is_apart and not {"environ", "rcParams"} & set(path):
            yield module, path, not in_function
