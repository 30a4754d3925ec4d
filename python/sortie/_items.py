"""The items of a `map`, as they were when it was called.

They are submitted later, in chunks, so the script may have changed them by then. And no two items
of a chunk may share an object. So each item that is more than numbers and short texts is pickled at
once, by itself.
"""

from __future__ import annotations

import functools
import itertools
import operator
import sys
from typing import Any, Callable, Iterable, Sequence

from ._calls import Calls
from ._future import Future
from ._node import payload
from ._node.pickling import flat_copy, unchanging_types
from ._options import Options
from ._outbox import INLINE_BYTES
from ._parts import Unchanged
from ._pickle.functions import Pickled
from ._pickle.pickler import CallPickler

# Reading one of these runs no code of the script, which could change an item that came before.
_CONTAINERS = (list, tuple, range, itertools.repeat)

# Past this, the items so far are submitted, so that a long input does not fill the memory.
_HELD_BYTES = 64 << 20
# Smaller ones are held all the same, as the future of each would take as much.
_BULKY_BYTES = 1024
# To measure each flat copy would cost as much as to make it, so only one in this many is.
_SAMPLE_INTERVAL = 61


class Items:
    def __init__(self, calls: Calls, options: Options, function: Pickled) -> None:
        self._calls = calls
        self._options = options
        self._inputs: list[Future[Any]] = []
        self._pickler = CallPickler(calls.job, calls.functions.bundles, self._inputs)
        self._pickler.lists_bundles = True
        self._steady: Unchanged | None = None
        self.function = function.copy()
        self.mode = payload.CHUNK | payload.TIMED
        #: For each item its value, the tuple of its arguments, or the pickle of that tuple.
        self.values: Sequence[Any] = ()
        #: The tasks of the items that are large, or hold futures, by their positions.
        self.alone: dict[int, Future[Any]] = {}
        #: Likewise the chunks of one item each that were submitted to save memory.
        self.early: dict[int, Future[Any]] = {}

    def take(self, function: Callable[..., Any], iterables: tuple[Iterable[Any], ...]) -> None:
        """Raises only what the iterables do."""
        try:
            if iterables and all(map(_is_container, iterables)):
                self._take_columns(function, _columns(iterables))
            else:
                self._take_rows(zip(*iterables))
        except KeyboardInterrupt:
            submitted = [*self.alone.values(), *self.early.values()]
            self._calls.job.cancel(submitted, unstarted=False, wait=False)
            raise
        with self._calls.lock:
            self._calls.functions.add_state(self.function)
        if len(self.values) > 1 and self.function.generators:
            self._calls.repeats.note(self.function.generators, shared=True)

    def _take_columns(self, function: Callable[..., Any], columns: list[Sequence[Any]]) -> None:
        is_plain = list(map(_is_plain, columns))
        shared = {
            position: column[0]
            for position, column in enumerate(columns)
            if not is_plain[position] and len(column) > 1 and _is_one_object(column)
        }
        if sum(is_plain) + len(shared) < len(columns) or not self._share(function, shared):
            self._steady = {}
            self._take_rows(zip(*columns))
            return
        others = list(itertools.compress(columns, is_plain))
        if len(others) == 1:
            self.values = others[0]
        else:
            self.mode |= payload.STAR
            self.values = list(zip(*others)) if others else [()] * len(columns[0])

    def _share(self, function: Callable[..., Any], shared: dict[int, object]) -> bool:
        """Pickles the objects that all items have with the function, of which each gets a copy."""
        if shared:
            try:
                with self._calls.lock:
                    joined = functools.partial(payload.with_shared_arguments, function, shared)
                    self.function = self._calls.functions.pickled(joined)
            except Exception:  # each item meets the fault again, and reports it
                return False
        return True

    def _take_rows(self, rows: Iterable[tuple[Any, ...]]) -> None:
        self.mode |= payload.STAR | payload.PICKLED
        values: list[Any] = []
        self.values = values
        unchanging = unchanging_types()
        numbers = unchanging - {str, bytes}
        first_held, held_bytes = 0, 0
        for row in rows:
            if numbers.issuperset(map(type, row)):
                values.append(row)
                continue
            copy = flat_copy(row[0], unchanging) if len(row) == 1 else None
            if copy is not None:
                values.append((copy,))
                if len(values) % _SAMPLE_INTERVAL:
                    continue
                held_bytes += _SAMPLE_INTERVAL * _size_of_flat(copy)
            else:
                data = self._pickle(row)
                if data is None:
                    self.alone[len(values)] = self._calls.call(
                        self._options, self.function, row, {}, steady=self._steady
                    )
                elif values and type(values[-1]) is bytes and data == values[-1]:
                    data = values[-1]
                else:
                    held_bytes += len(data)
                values.append(data)
            if held_bytes > max(_HELD_BYTES, _BULKY_BYTES * (len(values) - first_held)):
                self._submit_early(values, first_held)
                first_held, held_bytes = len(values), 0

    def _submit_early(self, values: list[Any], start: int) -> None:
        """A chunk of one item never stops halfway, so its item is not needed again."""
        with self._calls.lock:
            self._calls.functions.add_state(self.function)
        keywords = self.keywords()
        for position in range(start, len(values)):
            if position not in self.alone:
                self.early[position] = self._calls.call(
                    self._options, self.function, [values[position]], keywords, self.mode
                )
                values[position] = None

    def _pickle(self, row: tuple[Any, ...]) -> bytes | None:
        """Returns None for an item that must be a task of its own."""
        pickler = self._pickler
        pickler.met_future = False
        try:
            with self._calls.lock:
                pickler.start_afresh()
                pieces = pickler.pieces(row)
        except Exception:  # its own task meets the fault again, and reports it
            return None
        if pickler.met_future or sum(map(len, pieces)) > INLINE_BYTES:
            pickler.generators.clear()
            return None
        if pickler.generators:
            self._calls.repeats.note(pickler.generators)
            pickler.generators.clear()
        return b"".join(pieces)

    def keywords(self) -> dict[str, Any]:
        """Returns what each chunk needs beside its items."""
        self._calls.job.hold(self._pickler.held)
        return {"bundles": self._pickler.listed_bundles()} if self.mode & payload.PICKLED else {}


def _size_of_flat(copy: Any) -> int:
    """Counts only the texts, as a list of numbers is never bulky."""
    contents = copy.values() if type(copy) is dict else copy
    return sum(len(each) for each in contents if type(each) in (str, bytes))


def _is_array(iterable: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and type(iterable) is numpy.ndarray


def _is_container(iterable: Any) -> bool:
    return type(iterable) in _CONTAINERS or (_is_array(iterable) and iterable.ndim > 0)


def _columns(iterables: tuple[Any, ...]) -> list[Sequence[Any]]:
    """Copies each container, as far as the shortest goes."""
    count = min(operator.length_hint(each, sys.maxsize) for each in iterables)
    if count == sys.maxsize:
        raise ValueError("every iterable of this map is endless; give it a buffersize")
    return [
        list(itertools.islice(each, count))
        if type(each) is itertools.repeat
        else each[:count].copy()
        if _is_array(each) and each.ndim == 1
        else each[:count]
        for each in iterables
    ]


def _is_plain(column: Any) -> bool:
    """Whether a column holds only numbers and short texts."""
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
