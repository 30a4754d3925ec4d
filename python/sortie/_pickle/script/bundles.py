"""Keeps the pickles of functions and classes up to date. _node/script.py is the other end."""

from __future__ import annotations

import contextlib
import itertools
import pickle
import sys
from types import FunctionType
from typing import Any, Iterable

from ..._node.pickling import PROTOCOL
from ..pickled_function import PickledFunction
from ..watch import Watch
from .base_pickler import UsedModules, is_global
from .bundle_pickler import BundlePickler, GlobalsOf, if_importable
from .names import submodules
from .variables import Variable, Variables, unpicklable

_KEPT_BUNDLES, _KEPT_BYTES = 256, 256 << 20

_numbers = itertools.count(1)


class Bundle:
    """The pickle of a function or class, with the versions of the variables that it uses."""

    def __init__(
        self, root: Any, name: str | None, bundles: Bundles, watch: Watch | None = None
    ) -> None:
        """`name` is given if the root is a global of the script, and `watch` if it has no name."""
        self.number = next(_numbers)
        self.root = root
        #: The root as the function of a call, once it has been used as one.
        self.as_function: PickledFunction | None = None
        self._watch = watch
        pickler = BundlePickler(bundles.modules, bundles.variables)
        body = pickler.pieces_with_variables(root, name)
        overlapping = pickler.bases_of_overlapping_arrays()
        if overlapping:
            pickler = BundlePickler(bundles.modules, bundles.variables, overlapping)
            body = pickler.pieces_with_variables(root, name)
        self._packages, self._names = sorted(pickler.packages), pickler.names
        self._module_count = len(sys.modules)
        self._has_all_imports = True
        self.classes = pickler.classes
        self._submodules = submodules(self._packages, self._names)
        body += pickler.pieces(tuple(if_importable(sys.modules[name]) for name in self._submodules))
        groups = _groups(pickler.variables, watch)
        self.data = b"".join([pickle.dumps((groups, name), PROTOCOL), *body])
        self.futures, self.generators, self.held = pickler.futures, pickler.generators, pickler.held
        self._versions = [(variable.refresh, variable.version) for variable in pickler.variables]
        self._sizes = [(scope, len(scope)) for scope in pickler.open_scopes]

    def fits(self, root: Any) -> bool:
        """Whether pickling `root` now would give this same bundle."""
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
    """Groups the variables whose values share an object, and gives each group's versions.

    Each group also says whether the root shares an object with it. Here the root is the member
    None.
    """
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
    distinct = {id(group): group for group in groups}.values()
    grouped = [[members[position][0] for position in group] for group in distinct]
    return [
        ({each.key: each.version for each in group if each}, None in group)
        for group in grouped
        if group != [None]
    ]


class Bundles:
    """An executor's variables, and its cache of bundles."""

    def __init__(self) -> None:
        self.modules = UsedModules()
        self.variables = Variables()
        self._known: dict[object, Bundle] = {}

    def knows(self, cls: type) -> bool:
        return id(cls) in self._known

    def find(self, root: Any) -> Bundle | None:
        """Returns the bundle of a function or class, if the cache has one that is up to date."""
        bundle = self._known.get(id(root))
        if bundle is None and type(root) is FunctionType:
            bundle = self._known.get(code_key(root))
            if bundle and root is not bundle.root and is_global(root):
                return None  # a global has a bundle of its own, which holds its name
        return bundle if bundle and bundle.fits(root) else None

    def of(self, root: Any) -> Bundle:
        """Returns the bundle of a function or class, and makes it if need be."""
        is_new_global = id(root) not in self._known and is_global(root)
        bundle = None if is_new_global else self.find(root)
        return bundle or self._make(root)

    def _make(self, root: Any) -> Bundle:
        if isinstance(root, type) or is_global(root):
            name = root.__name__ if is_global(root) else None
            return self._keep(id(root), Bundle(root, name, self))
        watch = Watch(root)
        if type(root) is not FunctionType:
            return self._keep(id(root), Bundle(root, None, self, watch))
        if watch.error:
            _check_closure(root)
        self._known.pop(id(root), None)  # the function may have been a global before
        return self._keep(code_key(root), Bundle(root, None, self, watch))

    def of_named(self, obj: Any) -> Bundle:
        """Returns the bundle of an object whose `__reduce__` gives the name of a global."""
        return self.find(obj) or self._keep(id(obj), Bundle(obj, obj.__reduce__(), self))

    def of_globals(self, function: FunctionType) -> Bundle:
        """Returns a bundle that holds only the globals that a function uses."""
        key = *code_key(function), "globals"
        bundle = self._known.get(key)
        if bundle and bundle.fits(bundle.root):
            return bundle
        return self._keep(key, Bundle(GlobalsOf(function), None, self))

    def _keep(self, key: object, bundle: Bundle) -> Bundle:
        self._known.pop(key, None)
        size = sum(len(each.data) for each in self._known.values())
        if len(self._known) >= _KEPT_BUNDLES or size > _KEPT_BYTES:
            self._known.clear()
        if not bundle.futures:  # holding a future would keep its value on the cluster
            self._known[key] = bundle
        return bundle

    def clear(self) -> None:
        self._known.clear()
        self.variables.clear()


def code_key(function: FunctionType) -> tuple[int, int]:
    """Identifies a function by its code, because a lambda in a loop is a new object each time."""
    return id(function.__code__), id(function.__globals__)


def _check_closure(function: FunctionType) -> None:
    """Raises an error that names the variable of a closure that cannot be pickled."""
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # the cell is empty
            value = cell.cell_contents
            error = Watch(value).error
            if error:
                raise unpicklable(
                    f"{function.__qualname__} uses the variable {name!r}", value, error
                )
