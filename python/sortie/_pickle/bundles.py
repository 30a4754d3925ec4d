"""Pickles a function or class with its variables. _node/script.py is the other end."""

from __future__ import annotations

import concurrent.futures
import contextlib
import heapq
import itertools
import linecache
import os
import pickle
import sys
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, Callable, Container, Iterable, Mapping

from .._node import arrays, modules, script
from .._node.large import Piece
from .._node.pickling import (
    PROTOCOL,
    Pickler,
    Reduced,
    class_id,
    is_copy,
    is_helper,
    script_classes,
)
from .._node.reducers import LRU_CACHE, reduce_plainly, travels_by_value
from . import owners
from .names import names_in, submodules
from .variables import Variable, unpicklable
from .watch import Watch, is_by_name, is_pickled_by_name, refers_to

_KEPT_BUNDLES = 256
_KEPT_SCOPES = 4096
# A global that code may look up by a computed name is sent only up to this size.
_UNNAMED_BYTES = 1 << 20
_NOTEBOOK_NAMES = ("In", "Out", "exit", "quit", "get_ipython", "open")

_numbers = itertools.count(1)


class UsedModules:
    """The modules that an executor's calls have named so far."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        #: The objects that the script imported from its own modules, and that calls use.
        self.imported: set[modules.Imported] = set()


class ScriptPickler(Pickler):
    """Refers to the modules' own state by name, and notes what it meets."""

    def __init__(
        self, used: UsedModules, buffer_callback: Callable[[Any], bool] | None = None
    ) -> None:
        super().__init__(buffer_callback)
        self._used = used
        #: The random generators that were copied.
        self.generators: list[object] = []
        #: What must live until the call has ended, such as a manager's proxy.
        self.held: list[object] = []
        #: An object to copy even though a module has it.
        self.copied: object = None

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is FunctionType or kind is LRU_CACHE or issubclass(kind, type):
            self._used.names.add(getattr(obj, "__module__", ""))
        elif kind is BuiltinFunctionType and _is_replaced(obj):
            return modules.original, (obj.__module__, obj.__name__)
        elif issubclass(kind, concurrent.futures.Future):
            return self.reduce_future(obj)
        elif issubclass(kind, ModuleType):
            self._used.names.add(obj.__name__)
        elif owners.is_process_state(kind):
            owner = obj is not self.copied and owners.owner_of_state(obj)
            if owner:
                self._used.names.add(owner[0])
                return modules.module_attribute, owner
            if owners.is_generator(kind):
                self.generators.append(obj)
        elif "multiprocessing.managers" in sys.modules and _is_proxy(kind):
            self.held.append(obj)
        return super().reducer_override(obj)

    def reduce_future(self, future: concurrent.futures.Future[Any]) -> Any:
        raise NotImplementedError


def _is_replaced(function: Any) -> bool:
    module = function.__self__
    return (
        isinstance(module, ModuleType)
        and getattr(module, function.__name__, function) is not function
    )


def _is_proxy(kind: type) -> bool:
    return issubclass(kind, sys.modules["multiprocessing.managers"].BaseProxy)


def is_global(obj: Any) -> bool:
    """Whether the script has a function or class under its own name, by which pickle finds it."""
    return owners.script_globals().get(getattr(obj, "__name__", "")) is obj and (
        isinstance(obj, type) or not is_by_name(obj)
    )


def scope_number(namespace: dict[str, Any]) -> int:
    return script.MAIN if namespace is owners.script_globals() else id(namespace)


def with_namespace(function: FunctionType, reduction: Any, variables: object) -> Any:
    """Gives a function the runner's one copy of its globals, in which `variables` binds its own."""
    make, (code, basics, *args), (attributes, slots), _, _, fill = reduction
    namespace = Reduced(script.namespace, scope_number(function.__globals__), basics)
    state = variables, fill, (attributes, {**slots, "__globals__": {}})
    return make, (code, namespace, *args), state, None, None, script.fill


class Bundle:
    """The pickle of a function or class, and all that it depends on."""

    def __init__(
        self, root: Any, name: str | None, bundles: Bundles, watch: Watch | None = None
    ) -> None:
        """The name is that of the script's global, if the root is one."""
        self.number = next(_numbers)
        self.root = root
        self._watch = watch
        pickler = _BundlePickler(bundles)
        body = pickler.pieces_with_variables(root, name)
        overlapping = pickler.bases_of_overlapping_arrays()
        if overlapping:
            pickler = _BundlePickler(bundles, overlapping)
            body = pickler.pieces_with_variables(root, name)
        self._packages, self._names = sorted(pickler.packages), pickler.names
        self._module_count = len(sys.modules)
        self._submodules = submodules(self._packages, self._names)
        body += pickler.pieces(
            tuple(_if_importable(sys.modules[name]) for name in self._submodules)
        )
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
            if submodules(self._packages, self._names) != self._submodules:
                self._sizes.append(({}, -1))
        return not self._sizes or all(len(scope) == size for scope, size in self._sizes)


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


class _GlobalsOf:
    """The root of a bundle that has only the globals of a function."""

    def __init__(self, function: FunctionType) -> None:
        self.code, self.namespace = function.__code__, function.__globals__


class Bundles:
    """An executor's variables, and its recent bundles."""

    def __init__(self) -> None:
        self.modules = UsedModules()
        #: The script's globals that the initializer rebinds, and that therefore need not travel.
        self.initialized: frozenset[str] = frozenset()
        #: Set while the initializer is pickled, whose changes every later call must see.
        self.is_initializer = False
        self._scopes: dict[int, dict[str, Variable]] = {}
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
        return self._keep(key, Bundle(_GlobalsOf(function), None, self))

    def _keep(self, key: object, bundle: Bundle) -> Bundle:
        if len(self._known) >= _KEPT_BUNDLES:
            self._known.clear()
        self._known.pop(key, None)
        if not bundle.futures:  # holding a future would make the script fetch its value
            self._known[key] = bundle
        return bundle

    def variables_in(self, number: int) -> dict[str, Variable]:
        if number not in self._scopes and len(self._scopes) >= _KEPT_SCOPES:
            self._scopes = {script.MAIN: self._scopes.get(script.MAIN, {})}
            self._known.clear()
        return self._scopes.setdefault(number, {})

    def clear(self) -> None:
        self._known.clear()
        self._scopes.clear()


def _check_closure(function: FunctionType) -> None:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # the cell is empty
            value = cell.cell_contents
            error = Watch(value).error
            if error:
                raise unpicklable(
                    f"{function.__qualname__} uses the variable {name!r}", value, error
                )


class _BundlePickler(ScriptPickler):
    inherits = True

    def __init__(self, bundles: Bundles, shared_bases: Container[int] = ()) -> None:
        super().__init__(bundles.modules)
        self._shared_bases = shared_bases
        self._views: dict[int, list[Any]] = {}
        self._sources: set[str] = set()
        self._bundles = bundles
        self.variables: dict[Variable, Reduced] = {}
        self.futures: list[object] = []
        #: The names in all of the code, and the modules whose attributes those may be.
        self.names: set[str] = set()
        self.packages: set[str] = set()
        #: The scopes in which a new name would be a new variable.
        self.open_scopes: list[Mapping[str, Any]] = []
        #: Globals that the code may look up by text, each with whether one of its strings names it.
        self.optional: dict[str, bool] = {}
        self._is_lenient = False

    def reducer_override(self, obj: Any) -> Any:
        if is_helper(obj):
            return NotImplemented
        if type(obj) is _GlobalsOf:
            name = Reduced(script.namespace, scope_number(obj.namespace), _basics(obj.namespace))
            return bool, ([name, self._bind_globals(obj.code, obj.namespace)],)
        if issubclass(type(obj), ModuleType):
            self.packages.add(obj.__name__)
        elif type(obj).__name__ == "ndarray":
            base = arrays.base_of(obj)
            self._views.setdefault(id(base), []).append(obj)
            if id(base) in self._shared_bases and obj is not base:
                return arrays.view_of, (base, *arrays.layout_in(base, obj))
        elif is_pickled_by_name(obj):
            return reduce_plainly(obj)
        return super().reducer_override(obj)

    def pieces_with_variables(self, root: object, name: str | None) -> list[Piece]:
        pieces = self.pieces((root, name and self.bind_global(name)))
        self.optional.update(dict.fromkeys(self._other_names(), True))
        while self.optional:
            pieces += self.pieces(self.bind_optional())
        return pieces

    def _other_names(self) -> list[str]:
        """Lists the globals through which a later function would see what this one changes."""
        watches = [each.watch for each in self.variables if each.watch and each.sent is each.value]
        changeable = {id(each.value) for each in self.variables if each.watch}
        main = owners.script_globals()
        names = [name for name in list(main) if not name.startswith("_")]
        if not self._bundles.is_initializer:
            return [name for name in names if id(main[name]) in changeable]
        objects = {identity for watch in watches for identity in watch.objects}
        return [name for name in names if refers_to(main[name], objects)]

    def bases_of_overlapping_arrays(self) -> set[int]:
        """Finds the memory that a call could write through one array, and read by another."""
        found = set()
        for identity, views in self._views.items():
            base = arrays.base_of(views[0])
            is_plain = type(base) is type(views[0]) and base.base is None and base.flags.forc
            if len(views) > 1 and is_plain and not base.dtype.hasobject and _overlap(views):
                found.add(identity)
        return found

    def reduce_future(self, future: concurrent.futures.Future[Any]) -> Any:
        self.futures.append(future)
        return script.given, (len(self.futures) - 1,)

    def reduce_function(self, function: FunctionType) -> Any:
        reduction = super().reduce_function(function)
        if not is_copy(reduction):
            return reduction
        variables = self._bind_globals(function.__code__, function.__globals__)
        variables += self._source_of(function.__code__.co_filename)
        return with_namespace(function, reduction, [*self._bind_name(function), *variables])

    def _source_of(self, file: str) -> list[Reduced | None]:
        """A cell of a notebook is in no file."""
        is_new = file not in self._sources
        self._sources.add(file)
        if not is_new or "_ih" not in owners.script_globals() or os.path.exists(file):
            return []
        return [Reduced(script.add_source, file, linecache.getlines(file))]

    def reduce_class(self, cls: type) -> Any:
        reduction = super().reduce_class(cls)
        if not is_copy(reduction):
            return reduction
        script_classes[class_id(reduction)] = cls
        make, args, (attributes, members), *_ = reduction
        virtual_subclasses = attributes.pop("_abc_impl", ())
        fixed = {name: value for name, value in attributes.items() if _is_fixed(name, value)}
        self.open_scopes.append(vars(cls))
        variables = [*self._bind_name(cls)]
        # An attribute that the script has deleted must go in the runner too.
        for name in {**attributes, **self._bundles.variables_in(id(cls))}:
            if name not in fixed:
                variable = self._variable(vars(cls), id(cls), name)
                variables.append(self._bind(variable, f"the class {cls.__qualname__}"))
        state = (members, variables), fixed, virtual_subclasses
        return script.make_class, (id(cls), make, *args), state, None, None, script.fill_class

    def bind_global(self, name: str) -> Reduced | None:
        return self._bind(self._variable(owners.script_globals(), script.MAIN, name), name)

    def _bind_name(self, obj: Any) -> list[Reduced | None]:
        """Lets pickle find the script's definition by name, as a pool within the call needs."""
        outermost, _, inner = obj.__qualname__.partition(".")
        found = owners.script_globals().get(outermost)
        is_nested = isinstance(obj, type) and isinstance(found, type) and "<" not in inner
        return [self.bind_global(outermost)] if found is obj or (inner and is_nested) else []

    def _bind_globals(self, code: Any, namespace: dict[str, Any]) -> list[Reduced | None]:
        names, number = names_in(code), scope_number(namespace)
        self.names |= names.all
        self._used.names.update(name for name in names.all if name in sys.modules)
        shares_module = any(_defined_in(namespace, namespace.get(name)) for name in names.globals)
        bindings = []
        for name in names.globals:
            variable = self._variable(namespace, number, name, shares_module)
            replaced = number == script.MAIN and name in self._bundles.initialized
            if not (replaced and variable.watch and variable.watch.error):
                bindings.append(self._bind(variable, code.co_name))
        if number != script.MAIN:
            return bindings
        self.optional.update(dict.fromkeys(sorted(names.in_expressions() & set(namespace)), True))
        if names.looks_up_globals() and not any(each is namespace for each in self.open_scopes):
            self.open_scopes.append(namespace)
            hidden = _NOTEBOOK_NAMES if "_ih" in namespace else ()
            for name in list(namespace):
                if not name.startswith("_") and name not in hidden:
                    self.optional.setdefault(name, False)
        return bindings

    def bind_optional(self) -> list[Reduced | None]:
        """From here on, a variable that cannot travel is left out, as it may never be used."""
        self._is_lenient = True
        optional, self.optional = self.optional, {}
        bindings = []
        for name, is_named in optional.items():
            variable = self._variable(owners.script_globals(), script.MAIN, name)
            is_large = variable.watch and variable.watch.size > _UNNAMED_BYTES
            if variable not in self.variables and (is_named or not is_large):
                bindings.append(self._bind(variable, name))
        return bindings

    def _variable(
        self, scope: Mapping[str, Any], number: int, name: str, shares_module: bool = False
    ) -> Variable:
        known = self._bundles.variables_in(number)
        if name not in known:
            known[name] = Variable(scope, (number, name), shares_module)
        elif known[name] not in self.variables:
            known[name].refresh()
        return known[name]

    def _bind(self, variable: Variable, user: str) -> Reduced | None:
        if variable in self.variables:
            return self.variables[variable]
        sent, watch = variable.sent, variable.watch
        if self._is_lenient and watch and (watch.error or watch.has_future):
            return None
        variable.check(user)
        if type(sent) is modules.Imported:
            self._used.names.add(sent.module)
            self._used.imported.add(sent)
        elif self._is_lenient and _is_imported(sent):
            sent = _if_importable(sent)
        self.variables[variable] = Reduced(script.bind, variable.key, sent)
        return self.variables[variable]


def _overlap(views: list[Any]) -> bool:
    """Tries the largest few against the others, as a list may hold a million rows of one array."""
    share = sys.modules["numpy"].may_share_memory
    largest = heapq.nlargest(8, views, key=lambda view: view.nbytes)
    return any(share(one, other) for one in largest for other in views if one is not other)


def _is_imported(value: Any) -> bool:
    if isinstance(value, ModuleType):
        return sys.modules.get(value.__name__) is value and not travels_by_value(value.__name__)
    return isinstance(value, (type, FunctionType)) and is_by_name(value)


def _if_importable(value: object) -> Reduced:
    """For what a node may lack, and no call may need."""
    return Reduced(script.load_if_importable, Pickler().dumps(value))


def _basics(namespace: dict[str, Any]) -> dict[str, Any]:
    names = "__name__", "__package__", "__path__", "__file__"
    return {name: namespace[name] for name in names if name in namespace}


def _defined_in(namespace: dict[str, Any], value: Any) -> bool:
    is_definition = type(value) in (FunctionType, LRU_CACHE) or isinstance(value, type)
    return is_definition and getattr(value, "__module__", None) == namespace.get("__name__")


def _is_fixed(name: str, value: object) -> bool:
    """Finds what Python itself keeps in a class, such as a dataclass's fields."""
    return name == "_fields_" or (name.startswith("__") and not hasattr(type(value), "__get__"))
