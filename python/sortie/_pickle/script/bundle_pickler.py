"""Pickles a function or class, together with the variables that its code names."""

from __future__ import annotations

import concurrent.futures
import heapq
import linecache
import os
import sys
from types import FunctionType, ModuleType
from typing import Any, Container, Mapping

from ..._node import arrays, modules, script
from ..._node.large import Piece
from ..._node.pickling import Pickler, class_id, is_copy, is_helper, script_classes
from ..._node.reducers import LRU_CACHE, Reduced, reduce_plainly, travels_by_value
from .. import owners
from ..watch import is_by_name, is_pickled_by_name, refers_to
from .base_pickler import ScriptPickler, UsedModules, scope_number, with_namespace
from .names import names_in
from .variables import Variable, Variables, class_number

# A global that the code might look up by a computed name is sent only up to this size.
_UNNAMED_BYTES = 1 << 20
_NOTEBOOK_NAMES = ("In", "Out", "exit", "quit", "get_ipython", "open")


class GlobalsOf:
    """The root of a bundle that has only the globals of a function."""

    def __init__(self, function: FunctionType) -> None:
        self.code, self.namespace = function.__code__, function.__globals__


class BundlePickler(ScriptPickler):
    inherits = True

    def __init__(
        self, used: UsedModules, known: Variables, shared_bases: Container[int] = ()
    ) -> None:
        super().__init__(used)
        self._shared_bases = shared_bases
        self._views: dict[int, list[Any]] = {}
        self._sources: set[str] = set()
        self._known = known
        self.variables: dict[Variable, Reduced] = {}
        self.futures: list[object] = []
        #: The names in all of the code, and the modules of which those names may be attributes.
        self.names: set[str] = set()
        self.packages: set[str] = set()
        #: The scopes that are sent whole, so that a new name in one of them changes the bundle.
        self.open_scopes: list[Mapping[str, Any]] = []
        #: The globals that the code might look up by a string. Each is True if one of the code's
        #: own strings names it.
        self.optional: dict[str, bool] = {}
        self._is_lenient = False

    def reducer_override(self, obj: Any) -> Any:
        if is_helper(obj):
            return NotImplemented
        if type(obj) is GlobalsOf:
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
        """Pickles the root with the variables that it needs, and then those that it might need."""
        pieces = self.pieces((root, name and self.bind_global(name)))
        self.optional.update(dict.fromkeys(self._other_names(), True))
        while self.optional:
            pieces += self.pieces(self.bind_optional())
        return pieces

    def _other_names(self) -> list[str]:
        """Lists the other globals that refer to objects which this function may change.

        They are sent too, so that a later function sees the change through them.
        """
        watches = [each.watch for each in self.variables if each.watch and each.sent is each.value]
        changeable = {id(each.value) for each in self.variables if each.watch}
        main = owners.script_globals()
        names = [name for name in list(main) if not name.startswith("_")]
        if not self._known.is_initializer:
            return [name for name in names if id(main[name]) in changeable]
        objects = {identity for watch in watches for identity in watch.objects}
        return [name for name in names if refers_to(main[name], objects)]

    def bases_of_overlapping_arrays(self) -> set[int]:
        """Finds the memory that a call could write through one array and read through another."""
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
        """Sends the source of a notebook's cell, which is in no file, for use in tracebacks."""
        if file in self._sources or "_ih" not in owners.script_globals() or os.path.exists(file):
            return []
        self._sources.add(file)
        return [Reduced(script.add_source, file, linecache.getlines(file))]

    def reduce_class(self, cls: type) -> Any:
        reduction = super().reduce_class(cls)
        if not is_copy(reduction):
            return reduction
        script_classes[class_id(reduction)] = cls
        self.classes.append(cls)
        number = class_number(cls)
        make, args, (attributes, members), *_ = reduction
        virtual_subclasses = attributes.pop("_abc_impl", ())
        fixed = {name: value for name, value in attributes.items() if _is_fixed(name, value)}
        self.open_scopes.append(vars(cls))
        variables = self._bind_name(cls)
        # An attribute that the script has deleted must go in the runner too.
        for name in {**attributes, **self._known.of_scope(number)}:
            if name not in fixed:
                variable = self._variable(vars(cls), number, name)
                variables.append(self._bind(variable, f"the class {cls.__qualname__}"))
        state = (members, variables), fixed, virtual_subclasses
        return script.make_class, (number, make, *args), state, None, None, script.fill_class

    def bind_global(self, name: str) -> Reduced | None:
        return self._bind(self._variable(owners.script_globals(), script.MAIN, name), name)

    def _bind_name(self, obj: Any) -> list[Reduced | None]:
        """Also sends the global that names a definition, for a process pool inside the call."""
        outermost, _, inner = obj.__qualname__.partition(".")
        found = owners.script_globals().get(outermost)
        is_nested = isinstance(obj, type) and isinstance(found, type) and "<" not in inner
        return [self.bind_global(outermost)] if found is obj or (inner and is_nested) else []

    def _bind_globals(self, code: Any, namespace: dict[str, Any]) -> list[Reduced | None]:
        """Returns what gives the runner each global that some code uses."""
        names, number = names_in(code), scope_number(namespace)
        self.names |= names.all
        self._used.imports |= names.imports
        self._used.computes_names |= not names.all.isdisjoint(("import_module", "__import__"))
        self._used.is_dynamic |= self._used.computes_names
        self._used.is_dynamic |= any(map(owners.is_yet_to_import, names.imports))
        self._used.names.update(name for name in names.all if name in sys.modules)
        shares_module = any(_defined_in(namespace, namespace.get(name)) for name in names.globals)
        bindings = []
        for name in names.globals:
            variable = self._variable(namespace, number, name, shares_module)
            is_set_by_initializer = number == script.MAIN and name in self._known.initialized
            if not (is_set_by_initializer and variable.watch and variable.watch.error):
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
        """Sends the optional globals.

        From here on, a variable that cannot be pickled is left out.
        """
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
        known = self._known.of_scope(number)
        if name not in known:
            known[name] = Variable(scope, (number, name), shares_module)
        elif known[name] not in self.variables:
            known[name].refresh()
        return known[name]

    def _bind(self, variable: Variable, user: str) -> Reduced | None:
        """Returns what gives the runner a variable.

        `user` names the code that needs it, for errors.
        """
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
            sent = if_importable(sent)
        self.variables[variable] = Reduced(script.bind, variable.key, sent)
        return self.variables[variable]


def _overlap(views: list[Any]) -> bool:
    """Whether some views overlap. Only the largest few are tried, as there may be a million."""
    share = sys.modules["numpy"].may_share_memory
    largest = heapq.nlargest(8, views, key=lambda view: view.nbytes)
    return any(share(one, other) for one in largest for other in views if one is not other)


def _is_imported(value: Any) -> bool:
    if isinstance(value, ModuleType):
        return sys.modules.get(value.__name__) is value and not travels_by_value(value.__name__)
    return isinstance(value, (type, FunctionType)) and is_by_name(value)


def if_importable(value: object) -> Reduced:
    """Wraps a library's object that a node may lack, and that the calls may never use."""
    return Reduced(script.load_if_importable, Pickler().dumps(value))


def _basics(namespace: dict[str, Any]) -> dict[str, Any]:
    names = "__name__", "__package__", "__path__", "__file__"
    return {name: namespace[name] for name in names if name in namespace}


def _defined_in(namespace: dict[str, Any], value: Any) -> bool:
    is_definition = type(value) in (FunctionType, LRU_CACHE) or isinstance(value, type)
    return is_definition and getattr(value, "__module__", None) == namespace.get("__name__")


def _is_fixed(name: str, value: object) -> bool:
    """Whether a class attribute is Python's own bookkeeping, such as a dataclass's fields."""
    return name == "_fields_" or (name.startswith("__") and not hasattr(type(value), "__get__"))
