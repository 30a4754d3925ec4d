"""Pickles a call in pieces, so that the executor sees each large piece and sends it only once."""

from __future__ import annotations

import contextlib
import copyreg
import pickle
from typing import Any, Callable, Sequence

from .._client.calls.arguments import ARGUMENTS_AHEAD
from .._node.large import INLINE_BYTES, Piece, runs_of
from .._node.pickling import Pickler
from .._pickle.owners import reduce_state
from ._worker import Pieces


class _ByName(Pickler):
    """Works like plain `pickle`, so a function or class that has no name raises an error."""

    dispatch_table = copyreg.dispatch_table
    dump = pickle.Pickler.dump

    def reducer_override(self, obj: Any) -> Any:
        return reduce_state(obj)


class _ByValue(Pickler):
    inherits = True

    def reducer_override(self, obj: Any) -> Any:
        reduction = reduce_state(obj)
        return super().reducer_override(obj) if reduction is NotImplemented else reduction


def dumps(value: object, by_name: bool) -> bytes:
    """Pickles what the script sends to a worker at its start."""
    return b"".join(piece for run in _pickled_runs([value], by_name) for piece in run)


class CallPickler:
    def __init__(self, by_name: bool) -> None:
        self._by_name = by_name
        self._latest: list[bytes] = []

    def pieces(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Pieces:
        """Pickles each argument in a list of its own, and then the call, which refers to them."""
        ahead = [function, *args, *kwargs.values()][: 1 + ARGUMENTS_AHEAD]
        objects = [*([value] for value in ahead), (function, args, kwargs)]
        return self._joined(_pickled_runs(objects, self._by_name))

    def _joined(self, runs: list[list[Piece]]) -> Pieces:
        """Joins the runs. A large piece that the last call had too is shared, to save memory."""
        pieces: list[bytes] = []
        large, small = [], b""
        for piece in map(b"".join, runs):
            if len(piece) <= INLINE_BYTES:
                small += piece
                continue
            large.append(next(filter(piece.__eq__, self._latest), piece))
            pieces += [small, large[-1]]
            small = b""
        self._latest = large[:ARGUMENTS_AHEAD]
        return tuple(filter(None, [*pieces, small]))


def _pickled_runs(objects: Sequence[object], by_name: bool) -> list[list[Piece]]:
    """Pickles functions by name if it can, so that all calls share the script's globals."""
    if by_name:
        with contextlib.suppress(pickle.PicklingError, AttributeError):
            return runs_of(list(map(_ByName().pieces, objects)))
    return runs_of(list(map(_ByValue().pieces, objects)))
