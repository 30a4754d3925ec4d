"""Pickles a call's arguments, so that calls which have the same large argument share it."""

from __future__ import annotations

import sys
from typing import Any, Callable, Sequence

from ..._node.large import BUFFER_BYTES, INLINE_BYTES, Piece
from ..._node.pickling import SCALARS
from ..._pickle.pickled_function import check_call_size
from ..._pickle.script.call_pickler import CallPickler
from ..future import Future
from ..parts import Unchanged
from .part_store import PartStore

#: How many of a call's arguments get a pickle of their own, ahead of the call's pickle.
ARGUMENTS_AHEAD = 16


class ArgumentPacker:
    """Remembers where the last call had large arguments, as the next call is often like it."""

    def __init__(self, parts: PartStore, new_pickler: Callable[[list[Any]], CallPickler]) -> None:
        self._parts = parts
        self._new_pickler = new_pickler
        self._was_large = False
        self._bulky_positions: set[int] = set()

    def pack(
        self,
        future: Future[Any],
        head: list[list[Piece]],
        call: object,
        values: Sequence[Any],
        function_inputs: Sequence[Any],
        unchanged: Unchanged | None,
    ) -> tuple[bytes, CallPickler]:
        """Returns the task's data and the pickler that made it. The future gets inputs and parts.

        Args:
            head: The pickles that must come before the call's own.
            values: The arguments in `call` that other calls may have too.
            function_inputs: The futures that the function holds, which are the first inputs.
            unchanged: As for `PartStore.cut`.
        """
        future._parts = None
        if not self._was_large:  # a single pickle is quicker, and will probably be small again
            future._inputs = list(function_inputs)
            pickler = self._new_pickler(future._inputs)
            pieces = [piece for each in head for piece in each] + pickler.pieces(call)
            if sum(map(len, pieces)) <= INLINE_BYTES:
                return b"".join(pieces), pickler
            del pieces, pickler
        ahead, pickler = self._pickle_ahead(future, values, function_inputs)
        pickles = [*head, *ahead, pickler.pieces(call)]
        pieces = [piece for each in pickles for piece in each]
        size = sum(map(len, pieces))
        check_call_size(size)
        self._was_large = size > INLINE_BYTES
        if self._was_large:
            parts, listing = self._parts.cut(pickles, unchanged)
            # If no single argument is large there are no parts, and a runner expects no listing.
            if parts.parts:
                future._parts = parts
                return listing, pickler
        return b"".join(pieces), pickler

    def _pickle_ahead(
        self, future: Future[Any], values: Sequence[Any], function_inputs: Sequence[Any]
    ) -> tuple[list[list[Piece]], CallPickler]:
        """Makes a pickle of each argument, starting with the bulky arguments.

        A pickle depends on what was pickled before it, so a bulky argument has the same pickle in
        every call only if it comes first. If the guess about which are bulky was wrong, this
        starts again. One pickler makes all pickles, so an object in two arguments stays one object.
        """
        positions = [
            position
            for position, value in enumerate(values)
            if type(value) not in SCALARS or sys.getsizeof(value) > INLINE_BYTES
        ][:ARGUMENTS_AHEAD]
        for _ in range(2):
            order = sorted(positions, key=self._bulky_positions.__contains__, reverse=True)
            future._inputs = list(function_inputs)
            pickler = self._new_pickler(future._inputs)
            ahead = [pickler.pieces([values[position]]) for position in order]
            bulky = {position for position, pieces in zip(order, ahead) if _is_bulky(pieces)}
            self._bulky_positions = bulky or self._bulky_positions
            if bulky.issuperset(order[: len(bulky)]):
                break
        return ahead, pickler


def are_small(values: Sequence[object]) -> bool:
    """Whether plain `pickle` can handle some arguments, and makes a small pickle of them."""
    size = 0
    for value in values:
        if type(value) not in SCALARS:
            return False
        size += value.__sizeof__()
    return size < INLINE_BYTES


def _is_bulky(pieces: list[Piece]) -> bool:
    """Whether a pickle is large even without its large buffers, which never depend on the order."""
    return sum(size for size in map(len, pieces) if size < BUFFER_BYTES) > INLINE_BYTES
