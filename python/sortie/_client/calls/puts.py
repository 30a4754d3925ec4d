"""`Executor.put`: a value that is sent once, as a part of every call that takes it.

Code is not part of that pickle. The classes and functions in the value go with each call, as they
do for any argument, so that they see the script's globals as they are at that call's submit.
"""

from __future__ import annotations

import concurrent.futures
import functools
import pickle
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, Sequence

from ..._node import large, puts
from ..._node.handles import Handle
from ..._node.pickling import PROTOCOL, Pickler, input_source
from ..._node.reducers import LRU_CACHE, Reduced, is_generator
from ..._pickle import owners
from ..._pickle.script.base_pickler import is_proxy
from ..._pickle.watch import is_constant, is_pickled_by_name
from ..future import Future
from ..job.held import HeldValue
from ..job.job import Job
from ..parts import CallParts, Part
from .part_store import send_part

_REFERRED_TO = (type, FunctionType, LRU_CACHE, ModuleType, concurrent.futures.Future, Handle)


class Put(Future[Any]):
    """A finished future that is no task. Its result is a copy of the value as it was put."""

    def __init__(self, job: Job, value: object) -> None:
        super().__init__(job)
        buffers: list[large.Piece] = []
        pickler = _PutPickler(large.collecting(buffers))
        pieces = large.with_buffers(pickler.pieces(value), buffers)
        size = sum(map(len, pieces))
        large.check_size(size, "this value", "put it into a file, and pass the path")
        #: The objects that the pickle only refers to.
        self.referred = pickler.referred
        #: What a large value counts as in a call's digest, once that is known.
        self.mark: object = None
        self.part: Part | None = None
        if size <= large.INLINE_BYTES:
            self._data = b"".join(pieces)
            self.set_result(self.new_copy())
            return
        self.part = send_part(job, pieces, confirm=True)
        load = functools.partial(puts.load_pickles, referred=self.referred)
        self._stored = HeldValue(job.held, {"name": self.part.name}, size, load)
        job.held.add(self)
        self._set_held(self._stored)

    def new_copy(self) -> object:
        """Returns the value as calls get it, whatever the script has done to its own result."""
        return self._stored.new_copy() if self.part else puts.load(self._data, self.referred)

    def reduce(self, inputs: list[Any]) -> Any:
        """Returns what stands for the value in a call's pickle. See `move_to_parts`."""
        if self.part is None:
            return puts.load, (self._data, self.referred)
        inputs.append(self)
        return puts.load, (Reduced(input_source, len(inputs) - 1), self.referred)


def move_to_parts(future: Future[Any], data: bytes) -> bytes:
    """Makes parts of a pickled call's inputs that are no tasks, and returns the call's new data."""
    inputs: Sequence[Any] = future._inputs
    found = [(position, each) for position, each in enumerate(inputs) if isinstance(each, Put)]
    if not found:
        return data
    if future._parts is None:
        future._parts, data = CallParts(), pickle.dumps([data], PROTOCOL)
    parts = future._parts.parts
    places = [(position, len(parts) + count) for count, (position, _) in enumerate(found)]
    future._parts.parts = parts + [each.part for _, each in found if each.part]
    future._inputs = [each for each in inputs if not isinstance(each, Put)]
    return data + pickle.dumps(places, PROTOCOL)


class _PutPickler(Pickler):
    """Leaves out what a call's own pickler has to see each time."""

    def __init__(self, buffer_callback: Any) -> None:
        super().__init__(buffer_callback)
        self.referred: list[object] = []

    def reducer_override(self, obj: Any) -> Any:
        if obj is puts.referred_to:
            return NotImplemented
        if _is_referred_to(obj):
            self.referred.append(obj)
            return puts.referred_to, (len(self.referred) - 1,)
        if is_generator(type(obj)):  # it is copied, and listed only for the warning about that
            self.referred.append(obj)
        return super().reducer_override(obj)


def _is_referred_to(obj: Any) -> bool:
    kind = type(obj)
    if kind is BuiltinFunctionType:
        return is_constant(obj)
    if owners.is_process_state(kind) and owners.owner_of_state(obj):
        return True
    return issubclass(kind, _REFERRED_TO) or is_proxy(kind) or is_pickled_by_name(obj)
