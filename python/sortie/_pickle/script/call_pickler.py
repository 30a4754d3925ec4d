"""Pickles a call, or anything else that the script sends."""

from __future__ import annotations

import concurrent.futures
from types import FunctionType
from typing import Any, Callable, List, Optional

from ..._node import script
from ..._node.pickling import is_copy, is_helper
from ..._node.reducers import LRU_CACHE, Reduced
from ..watch import is_pickled_by_name
from .base_pickler import ScriptPickler, is_global, with_namespace
from .bundles import Bundle, Bundles, code_key

#: Returns the reduction of a future. It may append the future to the list of the call's inputs.
FutureReducer = Callable[["concurrent.futures.Future[Any]", Optional[List[Any]]], Any]


class CallPickler(ScriptPickler):
    """Leaves the script's functions and classes to their bundles.

    So an argument shares no object with a global, just as under ProcessPoolExecutor.
    """

    def __init__(
        self,
        bundles: Bundles,
        reduce_future: FutureReducer,
        inputs: list[Any] | None = None,
        buffer_callback: Callable[[Any], bool] | None = None,
    ) -> None:
        """`inputs` collects the futures that the call must wait for, if this pickles a call."""
        super().__init__(bundles.modules, buffer_callback)
        self._cache = bundles
        self._reduce_future = reduce_future
        self._inputs = inputs
        #: The bundles that it has met, by a key for their function or class.
        self.bundles: dict[object, Bundle] = {}
        #: If set, the pickle holds only the bundles' numbers. See `listed_bundles`.
        self.lists_bundles = False
        self.met_future = False

    def reducer_override(self, obj: Any) -> Any:
        if is_helper(obj):
            return NotImplemented
        if type(obj) in (FunctionType, LRU_CACHE) and is_global(obj):
            return self._refer_to(id(obj), obj, self._cache.of)
        if is_pickled_by_name(obj):
            return self._refer_to(id(obj), obj, self._cache.of_named)
        return super().reducer_override(obj)

    def reduce_function(self, function: FunctionType) -> Any:
        reduction = super().reduce_function(function)
        if not is_copy(reduction):
            return reduction
        # A closure is pickled with the arguments, because it may share objects with them. Only its
        # globals go into a bundle.
        load, args = self._refer_to(code_key(function), function, self._cache.of_globals)
        return with_namespace(function, reduction, Reduced(load, *args))

    def reduce_class(self, cls: type) -> Any:
        if not self._cache.knows(cls):
            reduction = super().reduce_class(cls)
            if not is_copy(reduction):
                return reduction
        return self._refer_to(id(cls), cls, self._cache.of)

    def _refer_to(self, key: object, obj: Any, make: Callable[[Any], Bundle]) -> Any:
        if key not in self.bundles:
            self.add(key, make(obj))
        bundle = self.bundles[key]
        if self.lists_bundles:
            return script.listed, (bundle.number,)
        return script.definition, (bundle.number, bundle.data, bundle.futures)

    def add(self, key: object, bundle: Bundle) -> None:
        self.bundles[key] = bundle
        self.generators += bundle.generators
        self.held += bundle.held
        self.classes += bundle.classes

    def listed_bundles(self) -> list[Reduced]:
        """Returns the bundles that must be sent along with pickles that hold only their numbers."""
        return [
            Reduced(script.bundle, bundle.number, bundle.data, bundle.futures)
            for bundle in self.bundles.values()
        ]

    def reduce_future(self, future: concurrent.futures.Future[Any]) -> Any:
        self.met_future = True
        return self._reduce_future(future, self._inputs)
