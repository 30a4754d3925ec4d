"""Passes a call's value to the next call of the same runner, without a copy of its arrays.

The value is pickled as always, so the next call gets objects of its own. Only the memory of the
pickle's large buffers is used again. That is safe if nothing else can reach that memory, such as a
global that holds the array or a view of it.

internal/worker/python/hand_over.go is the other end.
"""

from __future__ import annotations

import gc
import pickle
import re
import resource
import sys
import weakref
from typing import Any, Iterable

from . import large, memory


class Kept:
    """A pickled value whose buffers belong to nothing else."""

    def __init__(self, data: bytes, buffers: list[large.Piece]) -> None:
        self._data = data
        self._buffers = buffers
        #: Whether a load must copy the buffers, because the value is loaded more than once.
        self.is_shared = False

    def pieces(self) -> list[large.Piece]:
        return large.with_buffers([self._data], self._buffers)

    def take(self) -> large.Value:
        was_shared, self.is_shared = self.is_shared, True
        return self._data, list(map(bytearray, self._buffers)) if was_shared else self._buffers


class FileUse:
    """Tells whether a call may have used files, by the kernel's counts for this process.

    A value that is handed over has no checksum. If it is lost, and its call's files have changed or
    cannot be seen, only a checksum could show that the call gives the same value again.
    """

    def __init__(self) -> None:
        self._reads = 0

    def begin(self) -> None:
        self._reads = _count_reads() + 1  # the next count includes the read for this one

    def is_possible(self) -> bool:
        has_had_children = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss > 0
        return has_had_children or _count_reads() > self._reads


def _count_reads() -> int:
    """Returns 0 where the kernel does not count."""
    try:
        with open("/proc/self/io", "rb", buffering=0) as counts:
            found = re.search(rb"syscr: (\d+)", counts.read(1024))
    except OSError:
        return 0
    return int(found[1]) if found else 0


def share(inputs: Iterable[Iterable[object]]) -> None:
    """Says that a call's inputs will be loaded several times."""
    for values in inputs:
        for value in values:
            if isinstance(value, Kept):
                value.is_shared = True


def keep(pieces: list[large.Piece]) -> Kept | None:
    """Returns None unless keeping a value is safe, and spares most of its copy.

    The call must have ended, so that its own references are gone.
    """
    buffers, rest = large.split(pieces)
    if sum(map(len, buffers)) <= sum(map(len, rest)):
        return None
    owned = [view for view in map(_sole_view, buffers) if view is not None]
    return Kept(b"".join(rest), list(owned)) if len(owned) == len(buffers) else None


def _sole_view(buffer: Any) -> memoryview | None:
    """Returns a view straight on the owner of a buffer's memory, if only the buffer leads there.

    The new view keeps the chain of views from growing with each call that works in place.
    """
    chain = _chain_below(buffer)
    # How many references the counting itself adds depends on the version of Python. So the counts
    # are compared with that of an object which has exactly one other.
    single = [object()]
    chain += single
    if len(set(map(sys.getrefcount, chain))) > 1:
        return None
    chain.pop()
    if any(weakref.getweakrefcount(each) for each in chain if type(each) is not memory.Mapping):
        return None
    whole = _memory_of(chain[-1])
    # A part of a larger array would keep all of it alive, and may not be aligned.
    if whole is None or len(whole) != len(buffer) or (whole.readonly and not buffer.readonly):
        return None
    return whole


def _chain_below(view: memoryview) -> list[Any]:
    """Lists the objects through which a view reaches its memory, down to the owner."""
    chain: list[Any] = []
    link: Any = view
    while True:
        if _is_array(link):
            link = link.base
        elif type(link) is memoryview or type(link).__name__ == "managedbuffer":
            # All slices of a memoryview share one managed buffer, which only `gc` can show.
            link = next(iter(gc.get_referents(link)), None)
        else:
            link = None
        if link is None:
            return chain or [None]
        chain.append(link)


def _is_array(obj: object) -> bool:
    return type(obj) is getattr(sys.modules.get("numpy"), "ndarray", None)


def _memory_of(owner: Any) -> memoryview | None:
    """Returns None for memory that a library or another process may still write to."""
    if type(owner) is memory.Mapping:
        return owner.view()
    if type(owner) is not bytearray and not (_is_array(owner) and owner.flags.owndata):
        return None
    try:
        return pickle.PickleBuffer(owner).raw()
    except (BufferError, ValueError):  # its axes are in an unusual order, or it holds dates
        return None
