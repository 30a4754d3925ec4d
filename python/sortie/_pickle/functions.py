"""Pickles the function of a call, and does so again only when what it uses has changed."""

from __future__ import annotations

import functools
from types import BuiltinFunctionType, FunctionType
from typing import Any

import cloudpickle

from .._node.large import Piece, collecting
from .._node.pickling import Pickler, is_copy
from .._node.reducers import LRU_CACHE
from .modules.state import ModuleState
from .pickled_function import PickledFunction
from .script.base_pickler import is_global
from .script.bundles import Bundle, Bundles
from .script.call_pickler import CallPickler, FutureReducer
from .watch import is_by_name, is_constant

_KEPT_BY_NAME = 256


class Functions:
    """Pickles the functions of one executor's calls.

    The pickle of a function of the script is kept with the function's bundle, so `Bundles` alone
    decides whether it is still up to date.
    """

    def __init__(self, reduce_future: FutureReducer) -> None:
        self.bundles = Bundles()
        #: Makes a pickler. It takes the remaining arguments of `CallPickler`.
        self.new_pickler = functools.partial(CallPickler, self.bundles, reduce_future)
        self.state = ModuleState(self.bundles.modules, self.new_pickler)
        self._modules_by_value = cloudpickle.list_registry_pickle_by_value()
        # The callables that nodes import, by id. Their pickles are only names, and never change.
        self._by_name: dict[int, tuple[object, PickledFunction]] = {}

    def pickled(self, function: Any, inherits: bool = False) -> PickledFunction:
        if cloudpickle.list_registry_pickle_by_value() != self._modules_by_value:
            self._modules_by_value = cloudpickle.list_registry_pickle_by_value()
            self.state.forget_modules()
            self.clear()
        if id(function) in self._by_name:
            return self._by_name[id(function)][1]
        bundle = self.bundles.find(function)
        if bundle and bundle.as_function:
            return bundle.as_function
        if _is_definition(function):
            bundle = self.bundles.of(function)
            bundle.as_function = self._dump(function, bundle, inherits)
            return bundle.as_function
        pickled = self._dump(function, None, inherits)
        if is_constant(function):
            if len(self._by_name) >= _KEPT_BY_NAME:
                self._by_name.clear()
            self._by_name[id(function)] = function, pickled
        return pickled

    def _dump(self, function: Any, bundle: Bundle | None, inherits: bool) -> PickledFunction:
        """Pickles the callable within a second pickle, so that a runner can make copies of it."""
        inputs: list[Any] = []
        buffers: list[Piece] = []
        inner = self.new_pickler(inputs, collecting(buffers))
        inner.inherits, inner.lists_bundles = inherits, True
        if bundle:
            inner.add(None, bundle)
        data = b"" if bundle else inner.dumps(function)
        fields = inner.listed_bundles(), data, list(map(bytes, buffers)), _is_stateless(function)
        body = self.new_pickler(inputs).dumps(fields)
        return PickledFunction(body, inputs, inner.generators, inner.held, inner.classes)

    def clear(self) -> None:
        self._by_name.clear()
        self.bundles.clear()


def _is_definition(function: Any) -> bool:
    """Whether a callable is a function or a class that travels by value."""
    if type(function) in (FunctionType, LRU_CACHE):
        return not is_by_name(function)
    return isinstance(function, type) and is_copy(Pickler().reduce_class(function))


def _is_stateless(function: Any) -> bool:
    """Whether calls may share one copy of a callable. A bound method, say, holds data."""
    if type(function) is functools.partial:
        held = (*function.args, *function.keywords.values())
        return _is_stateless(function.func) and all(map(_holds_no_data, held))
    if type(function) is BuiltinFunctionType:
        return is_constant(function)
    return isinstance(function, (FunctionType, type, LRU_CACHE))


def _holds_no_data(value: Any) -> bool:
    return is_constant(value) or (type(value) is FunctionType and is_global(value))
