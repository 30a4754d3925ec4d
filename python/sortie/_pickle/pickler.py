"""Pickles what a script sends, and turns the futures inside it into inputs."""

from __future__ import annotations

import concurrent.futures
import subprocess
from types import FunctionType
from typing import TYPE_CHECKING, Any, Callable

from .._errors import dependency_error
from .._future import Future, failure_of
from .._node import pickling, script
from .._node.pickling import Reduced, is_copy, is_helper
from .._node.reducers import LRU_CACHE
from .bundles import Bundle, Bundles
from .script_pickler import ScriptPickler, is_global, with_namespace
from .watch import is_pickled_by_name

if TYPE_CHECKING:
    from .._job import Job


class CallPickler(ScriptPickler):
    """Futures of the job are appended to inputs, and stand for their values.

    The script's functions and classes are left to their bundles. So an argument shares no object
    with a global, as it would not under ProcessPoolExecutor.
    """

    def __init__(
        self,
        job: Job | None,
        bundles: Bundles,
        inputs: list[Future[Any]],
        buffer_callback: Callable[[Any], bool] | None = None,
    ) -> None:
        super().__init__(bundles.modules, buffer_callback)
        self._job = job
        self._source = bundles
        self._inputs = inputs
        #: The bundles that were met, each by what identifies its function or class.
        self.bundles: dict[object, Bundle] = {}
        #: If set, the pickle has only their numbers, and they must be sent beside it.
        self.lists_bundles = False
        self.met_future = False

    def reducer_override(self, obj: Any) -> Any:
        if is_helper(obj):
            return NotImplemented
        if type(obj) in (FunctionType, LRU_CACHE) and is_global(obj):
            return self._refer_to(id(obj), obj, self._source.of)
        if is_pickled_by_name(obj):
            return self._refer_to(id(obj), obj, self._source.of_named)
        return super().reducer_override(obj)

    def reduce_function(self, function: FunctionType) -> Any:
        reduction = super().reduce_function(function)
        if not is_copy(reduction):
            return reduction
        # A closure stays with the arguments, as it may hold some of them.
        key = id(function.__code__), id(function.__globals__)
        load, args = self._refer_to(key, function, self._source.of_globals)
        return with_namespace(function, reduction, Reduced(load, *args))

    def reduce_class(self, cls: type) -> Any:
        if not self._source.knows(cls):
            reduction = super().reduce_class(cls)
            if not is_copy(reduction):
                return reduction
        return self._refer_to(id(cls), cls, self._source.of)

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
        """Returns what must be sent beside the pickles that list their bundles."""
        return [
            Reduced(script.bundle, bundle.number, bundle.data, bundle.futures)
            for bundle in self.bundles.values()
        ]

    def reduce_future(self, future: concurrent.futures.Future[Any]) -> Any:
        self.met_future = True
        failure = failure_of(future)
        if failure is not None:
            raise dependency_error(failure)
        if isinstance(future, Future) and future._service:
            raise TypeError("a service has no value to wait for; pass its address() instead")
        if isinstance(future, Future) and future._job is self._job:
            self._inputs.append(future)
            if future._command:  # the call runs only if it succeeds; its output is not sent on
                return subprocess.CompletedProcess, (future._command, 0)
            value = Reduced(pickling.input_value, len(self._inputs) - 1)
            # The value may be an object of one of these, whose methods must see today's globals.
            return (
                (pickling.after, (future._classes, value))
                if future._classes
                else value.__reduce__()
            )
        if future.done():
            return next, (iter([future.result()]),)
        raise TypeError(
            "an unfinished future can only be passed to a call of its own executor; "
            "pass its result() instead"
        )
