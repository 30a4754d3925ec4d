"""Pickles a function or class with its variables. _node/script.py is the other end."""

from __future__ import annotations

import contextlib
import itertools
import pickle
import sys
from types import FunctionType
from typing import Any, Iterable

from .._node.pickling import (
    PROTOCOL,
)
from .bundle_pickler import BundlePickler, GlobalsOf, if_importable
from .names import submodules
from .script_pickler import UsedModules, is_global
from .variables import Variable, Variables, unpicklable
from .watch import Watch

_KEPT_BUNDLES, _KEPT_BYTES = 256, 256 << 20

_numbers = itertools.count(1)


class Bundle:
    """The pickle of a function or class, and all that it depends on."""

    def __init__(
        self, root: Any, name: str | None, bundles: Bundles, watch: Watch | None = None
    ) -> None:
        """The name is that of the script's global, if the root is one."""
        self.number = next(_numbers)
        self.root = root
        self._watch = watch
        pickler = BundlePickler(bundles.modules, bundles.variables)
        body = pickler.pieces_with_variables(root, name)
        overlapping = pickler.bases_of_overlapping_arrays()
        if overlapping:
            pickler = BundlePickler(bundles.modules, bundles.variables, overlapping)
            body = pickler.pieces_with_variables(root, name)
        self._packages, self._names = sorted(pickler.packages), pickler.names
        self._module_count, self._has_all_imports = len(sys.modules), True
        self.classes = pickler.classes
        self._submodules = submodules(self._packages, self._names)
        body += pickler.pieces(tuple(if_importable(sys.modules[name]) for name in self._submodules))
        groups = _groups(pickler.variables, watch)
        self.data = b"".join([pickle.dumps((groups, name), PROTOCOL), *body])
        self.futures, self.generators, self.held = pickler.futures, pickler.generators, pickler.held
        self._versions = [(variable.refresh, variable.version) for variable in pickler.variables]
        self._sizes = [(scope, len(scope)) for scope in pickler.open_scopes]

    def fits(self, root: Any) -> bool:
        """Whether it is still what pickling root would give."""
        if not (self._watch.fits(root) if self._watch else root is self.root):
            return False
        for refresh, version in self._versions:
            if refresh() != version:
                return False
        if len(sys.modules) != self._module_count:
            self._module_count = len(sys.modules)
            self._has_all_imports = submodules(self._packages, self._names) == self._submodules
        for scope, size in self._sizes:
            if len(scope) != size:
                return False
        return self._has_all_imports


def _groups(variables: Iterable[Variable], root: Watch | None) -> list[tuple[Any, bool]]:
    """Joins the variables that share an object. The root is the member None."""
    members: list[tuple[Variable | None, Watch | None]] = [(None, root)]
    members += [(each, each.watch if each.sent is each.value else None) for each in variables]
    groups = [[position] for position in range(len(members))]
    holders: dict[int, int] = {}
    for position, (_, watch) in enumerate(members):
        objects = watch.objects if watch else {}
        for other in {holders[identity] for identity in holders.keys() & objects.keys()}:
            if groups[other] is not groups[position]:
                joined = groups[other] + groups[position]
                for each in joined:
                    groups[each] = joined
        holders.update(dict.fromkeys(objects, position))
    distinct = {id(group): [members[each][0] for each in group] for group in groups}.values()
    return [
        ({each.key: each.version for each in group if each}, None in group)
        for group in distinct
        if group != [None]
    ]


class Bundles:
    """An executor's variables, and its recent bundles."""

    def __init__(self) -> None:
        self.modules = UsedModules()
        self.variables = Variables()
        self._known: dict[object, Bundle] = {}

    def knows(self, cls: type) -> bool:
        return id(cls) in self._known

    def of(self, root: Any) -> Bundle:
        is_named = isinstance(root, type) or is_global(root)
        # By code and not by function, as a lambda in a loop is a new function each time.
        is_local = type(root) is FunctionType and not is_named
        key = (id(root.__code__), id(root.__globals__)) if is_local else id(root)
        bundle = self._known.get(key)
        if bundle and bundle.fits(root):
            return bundle
        watch = None if is_named else Watch(root)
        if is_local and watch and watch.error:
            _check_closure(root)
        return self._keep(
            key, Bundle(root, root.__name__ if is_global(root) else None, self, watch)
        )

    def of_named(self, obj: Any) -> Bundle:
        """For an object whose `__reduce__` gives the name of a global."""
        bundle = self._known.get(id(obj))
        if bundle and bundle.fits(obj):
            return bundle
        return self._keep(id(obj), Bundle(obj, obj.__reduce__(), self))

    def of_globals(self, function: FunctionType) -> Bundle:
        key = id(function.__code__), id(function.__globals__), "globals"
        bundle = self._known.get(key)
        if bundle and bundle.fits(bundle.root):
            return bundle
        return self._keep(key, Bundle(GlobalsOf(function), None, self))

    def _keep(self, key: object, bundle: Bundle) -> Bundle:
        self._known.pop(key, None)
        size = sum(len(each.data) for each in self._known.values())
        if len(self._known) >= _KEPT_BUNDLES or size > _KEPT_BYTES:
            self._known.clear()
        if not bundle.futures:  # holding a future would make the script fetch its value
            self._known[key] = bundle
        return bundle

    def clear(self) -> None:
        self._known.clear()
        self.variables.clear()


def _check_closure(function: FunctionType) -> None:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # the cell is empty
            value = cell.cell_contents
            error = Watch(value).error
            if error:
                raise unpicklable(
                    f"{function.__qualname__} uses the variable {name!r}", value, error
                )
