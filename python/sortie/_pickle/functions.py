"""Pickles the callable of a call, and a function again only when what it uses has changed."""

from __future__ import annotations

import copy
import functools
import pickle
from types import BuiltinFunctionType, FunctionType
from typing import TYPE_CHECKING, Any, Sequence

import cloudpickle

from .._future import Future
from .._node.large import Piece, check_size, collecting
from .._node.pickling import PROTOCOL, Pickler, is_copy
from .._node.reducers import LRU_CACHE
from .._outbox import INLINE_BYTES
from .bundles import Bundle, Bundles
from .pickler import CallPickler
from .script_pickler import is_global
from .state import ModuleState
from .watch import is_by_name, is_constant

if TYPE_CHECKING:
    from .._job import Job

_KEPT_FUNCTIONS, _KEPT_BYTES = 256, 256 << 20


class Pickled:
    """A callable, ready to send. The state of the script's modules goes with it."""

    def __init__(self, body: bytes, pickler: CallPickler, inputs: Sequence[Future[Any]]) -> None:
        self.body = pickle.dumps(bool(inputs), PROTOCOL) + body
        check_call_size(len(self.body))
        self.is_large = len(self.body) > INLINE_BYTES
        self._body_key = _digest(self.body) if self.is_large else self.body
        self.inputs = inputs
        self.generators, self.held, self.classes = pickler.generators, pickler.held, pickler.classes
        self.has_extras = bool(self.generators or self.held or self.classes)
        self.state = b""
        #: Whether its step has the state too. If not, a small change spares a large function.
        self.has_state = True
        #: Equal for equal steps, and cheap to keep.
        self.key: object = None

    def copy(self) -> Pickled:
        """Returns one that keeps its state, whatever later calls of the function get."""
        return copy.copy(self)

    def set_state(self, state: bytes, number: int) -> None:
        if state is not self.state:
            self.has_state = not (self.state and self.is_large and len(state) < len(self.body) // 8)
            self.state, self.key = state, (self._body_key, number if self.has_state else None)

    def for_step(self) -> bytes:
        return pickle.dumps(self.state if self.has_state else b"", PROTOCOL) + self.body


class Functions:
    """The pickles of an executor's recent functions."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.bundles = Bundles()
        self.state = ModuleState(self.bundles)
        self._by_value = cloudpickle.list_registry_pickle_by_value()
        # By code and not by function, as a lambda in a loop is a new function each time.
        self._known: dict[int, tuple[object, Bundle | None, Pickled]] = {}

    def pickled(self, function: Any, inherits: bool = False) -> Pickled:
        if cloudpickle.list_registry_pickle_by_value() != self._by_value:
            self._by_value = cloudpickle.list_registry_pickle_by_value()
            self.state.forget_modules()
            self.clear()
        identity = id(function.__code__ if type(function) is FunctionType else function)
        if identity in self._known:
            known, bundle, pickled = self._known[identity]
            if bundle is None and function is known:
                return pickled
            if (
                bundle
                and (function is known or _are_twins(function, known))
                and bundle.fits(function)
            ):
                return pickled

        bundle = self.bundles.of(function) if _is_definition(function) else None
        pickled = self._dump(function, bundle, inherits)
        if (bundle and not bundle.futures) or (not bundle and is_constant(function)):
            size = sum(len(each[2].body) for each in self._known.values())
            if len(self._known) >= _KEPT_FUNCTIONS or size > _KEPT_BYTES:
                self._known.clear()
            self._known[identity] = function, bundle, pickled
        return pickled

    def add_state(self, function: Pickled) -> None:
        """Gives a function the state that the script's modules have now."""
        function.set_state(self.state.current(), self.state.number)

    def _dump(self, function: Any, bundle: Bundle | None, inherits: bool) -> Pickled:
        inputs: list[Future[Any]] = []
        buffers: list[Piece] = []
        inner = CallPickler(self._job, self.bundles, inputs, collecting(buffers))
        inner.inherits, inner.lists_bundles = inherits, True
        if bundle:
            inner.add(None, bundle)
        data = b"" if bundle else inner.dumps(function)
        outer = CallPickler(self._job, self.bundles, inputs)
        contents = list(map(bytes, buffers))
        body = outer.dumps((inner.listed_bundles(), data, contents, is_stateless(function)))
        return Pickled(body, inner, inputs)

    def clear(self) -> None:
        self._known.clear()
        self.bundles.clear()


def _are_twins(function: FunctionType, other: Any) -> bool:
    """Whether two functions of one code could share a bundle."""
    is_named = is_global(function) or is_global(other)
    return function.__globals__ is other.__globals__ and not is_named


def _is_definition(function: Any) -> bool:
    """Whether it is a function or a class that travels by value."""
    if type(function) in (FunctionType, LRU_CACHE):
        return not is_by_name(function)
    return isinstance(function, type) and is_copy(Pickler().reduce_class(function))


def is_stateless(function: Any) -> bool:
    """Tells the callables that calls may share from those with data, such as a bound method."""
    if type(function) is functools.partial:
        held = (*function.args, *function.keywords.values())
        return is_stateless(function.func) and all(map(_holds_no_data, held))
    if type(function) is BuiltinFunctionType:
        return is_constant(function)
    return isinstance(function, (FunctionType, type, LRU_CACHE))


def _holds_no_data(value: Any) -> bool:
    return is_constant(value) or (type(value) is FunctionType and is_global(value))


def check_call_size(size: int) -> None:
    check_size(size, "this call", "put its data in a file, and pass the path")


def _digest(data: bytes) -> bytes:
    import hashlib

    return hashlib.sha256(data).digest()
