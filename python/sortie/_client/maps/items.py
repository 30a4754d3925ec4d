"""Copies the items of an adaptive `map`, as they are when the map is called.

The items are submitted later, in chunks, and the script may have changed them by then. Also, no two
items of a chunk may share an object. So each item that is more than numbers and short strings is
pickled at once, by itself.

A column is one of the map's iterables, and an item has one argument from each column.
"""

from __future__ import annotations

import copy
import functools
import itertools
import operator
import sys
from typing import Any, Callable, Iterable, Sequence

from ..._node import payload
from ..._node.handles import Handle
from ..._node.large import INLINE_BYTES
from ..._node.pickling import flat_copy, unchanging_types
from ..._pickle.pickled_function import PickledFunction
from ..calls.calls import Calls
from ..future import Future
from ..options import Options
from ..parts import Unchanged

# Reading these containers runs no code of the script, which could change an earlier item.
_CONTAINERS = (list, tuple, range, itertools.repeat)

# Once the copies take this much memory, the items so far are submitted.
_HELD_BYTES = 64 << 20
# Items of less than this size are held all the same, since a future would take as much memory.
_BULKY_BYTES = 1024
# Measuring a flat copy costs as much as making it, so only one copy in this many is measured.
_SAMPLE_INTERVAL = 61


class Items:
    def __init__(self, calls: Calls, options: Options, function: PickledFunction) -> None:
        self._calls = calls
        self._options = options
        self._pickler = calls.functions.new_pickler([])
        self._pickler.lists_bundles = True
        self._unchanged: Unchanged | None = None
        # The copy keeps its state of the modules, whatever later calls of the function get.
        self.function = copy.copy(function)
        self.mode = payload.CHUNK | payload.TIMED
        #: For each item: its only argument, the tuple of its arguments, or the pickle of that
        #: tuple.
        self.values: Sequence[Any] = ()
        #: The futures of the items that are large or hold futures or handles, by position. Each
        #: such item is an ordinary call.
        self.alone: dict[int, Future[Any]] = {}
        #: The futures of the items that were submitted early to save memory, by position. Each such
        #: item is a chunk.
        self.early: dict[int, Future[Any]] = {}

    def take(self, function: Callable[..., Any], iterables: tuple[Iterable[Any], ...]) -> None:
        """Copies the items. It raises an exception only if one of the iterables does."""
        try:
            if iterables and all(map(_is_container, iterables)):
                self._take_columns(function, _columns(iterables))
            else:
                self._take_items(zip(*iterables))
        except KeyboardInterrupt:
            submitted = [*self.alone.values(), *self.early.values()]
            self._calls.job.cancel(submitted, unstarted=False, wait=False)
            raise
        self._calls.add_state(self.function)
        if len(self.values) > 1 and self.function.generators:
            self._calls.repeated_draws.note(self.function.generators, shared=True)

    def _take_columns(self, function: Callable[..., Any], columns: list[Sequence[Any]]) -> None:
        """Avoids pickling any item, if each column is plain or repeats a single object."""
        is_plain = list(map(_is_plain, columns))
        shared = {
            position: column[0]
            for position, column in enumerate(columns)
            if not is_plain[position] and len(column) > 1 and _is_one_object(column)
        }
        if sum(is_plain) + len(shared) < len(columns) or not self._share(function, shared):
            self._unchanged = {}
            self._take_items(zip(*columns))
            return
        others = list(itertools.compress(columns, is_plain))
        if len(others) == 1:
            self.values = others[0]
        else:
            self.mode |= payload.STAR
            self.values = list(zip(*others)) if others else [()] * len(columns[0])

    def _share(self, function: Callable[..., Any], shared: dict[int, object]) -> bool:
        """Pickles the objects that all items have together with the function, and reports success.

        Each item still gets its own copy of them.
        """
        if shared:
            try:
                with self._calls.lock:
                    joined = functools.partial(payload.with_shared_arguments, function, shared)
                    self.function = self._calls.functions.pickled(joined)
            except Exception:  # each item meets the same error, and its future reports it
                return False
        return True

    def _take_items(self, items: Iterable[tuple[Any, ...]]) -> None:
        self.mode |= payload.STAR | payload.PICKLED
        values: list[Any] = []
        self.values = values
        unchanging = unchanging_types()
        numbers = unchanging - {str, bytes}
        first_held, held_bytes = 0, 0
        for item in items:
            if numbers.issuperset(map(type, item)):
                values.append(item)
                continue
            flat = flat_copy(item[0], unchanging) if len(item) == 1 else None
            if flat is not None:
                values.append((flat,))
                if len(values) % _SAMPLE_INTERVAL:
                    continue
                held_bytes += _SAMPLE_INTERVAL * _size_of_flat(flat)
            else:
                data = self._pickle(item)
                if data is None:
                    self.alone[len(values)] = self._calls.submit(
                        self._options, self.function, item, {}, unchanged=self._unchanged
                    )
                elif values and type(values[-1]) is bytes and data == values[-1]:
                    data = values[-1]  # equal items share their pickle
                else:
                    held_bytes += len(data)
                values.append(data)
            if held_bytes > max(_HELD_BYTES, _BULKY_BYTES * (len(values) - first_held)):
                self._submit_early(values, first_held)
                first_held, held_bytes = len(values), 0

    def _submit_early(self, values: list[Any], start: int) -> None:
        """Submits each item as a chunk, which cannot stop early, so that the item can be freed."""
        self._calls.add_state(self.function)
        keywords = self.keywords()
        for position in range(start, len(values)):
            if position not in self.alone:
                self.early[position] = self._calls.submit(
                    self._options, self.function, [values[position]], keywords, self.mode
                )
                values[position] = None

    def _pickle(self, item: tuple[Any, ...]) -> bytes | None:
        """Returns the item's pickle, or None if the item must be a task of its own."""
        pickler = self._pickler
        pickler.met_future = False
        pickler.generators.clear()
        held_before, bundles_before = len(pickler.held), len(pickler.bundles)
        try:
            with self._calls.lock:
                pickler.start_afresh()
                pieces = pickler.pieces(item)
        except Exception:  # the item's own task meets the same error, and reports it
            return None
        if pickler.held and any(isinstance(each, Handle) for each in pickler.held[held_before:]):
            # The next item with the same function or class must meet the handle again.
            del pickler.held[held_before:]
            pickler.bundles = dict(itertools.islice(pickler.bundles.items(), bundles_before))
            return None
        if pickler.met_future or sum(map(len, pieces)) > INLINE_BYTES:
            return None
        if pickler.generators:
            self._calls.repeated_draws.note(pickler.generators)
        return b"".join(pieces)

    def keywords(self) -> dict[str, Any]:
        """Returns the keyword arguments that each chunk needs beside its items."""
        self._calls.job.hold(self._pickler.held)
        return {"bundles": self._pickler.listed_bundles()} if self.mode & payload.PICKLED else {}


def _size_of_flat(flat: Any) -> int:
    """Counts only the strings, because a short list of numbers is never bulky."""
    contents = flat.values() if type(flat) is dict else flat
    return sum(len(each) for each in contents if type(each) in (str, bytes))


def _is_array(iterable: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and type(iterable) is numpy.ndarray


def _is_container(iterable: Any) -> bool:
    return type(iterable) in _CONTAINERS or (_is_array(iterable) and iterable.ndim > 0)


def _columns(iterables: tuple[Any, ...]) -> list[Sequence[Any]]:
    """Copies each container, up to the length of the shortest."""
    count = min(operator.length_hint(each, sys.maxsize) for each in iterables)
    if count == sys.maxsize:
        raise ValueError(
            "this map would never end, because all of its iterables are endless; "
            "give it a buffersize, so that it submits items only as you read results"
        )
    return [_first_values(each, count) for each in iterables]


def _first_values(container: Any, count: int) -> Any:
    if type(container) is itertools.repeat:
        return list(itertools.islice(container, count))
    # The slice of an array is a view. The items of an array with more dimensions are pickled.
    needs_copy = _is_array(container) and container.ndim == 1
    return container[:count].copy() if needs_copy else container[:count]


def _is_plain(column: Any) -> bool:
    """Whether a column holds only numbers and short strings."""
    if type(column) is range:
        return True
    if _is_array(column):
        return bool(column.ndim == 1 and column.dtype.type in unchanging_types())
    kinds = set(map(type, column))
    if not kinds <= unchanging_types():
        return False
    return kinds.isdisjoint({str, bytes}) or max(map(sys.getsizeof, column)) < INLINE_BYTES


def _is_one_object(column: Sequence[Any]) -> bool:
    return all(map(operator.is_, column, itertools.repeat(column[0])))
