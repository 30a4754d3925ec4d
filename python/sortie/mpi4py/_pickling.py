"""Pickles a call in pieces, so that the executor sees what is large and sends it only once."""

from __future__ import annotations

import contextlib
import pickle
from types import SimpleNamespace
from typing import Any, Callable, Sequence

from .._node.large import BUFFER_BYTES, Piece, piece_of
from .._node.pickling import PROTOCOL, Pickler
from .._outbox import INLINE_BYTES
from .._pickle.owners import reduce_state
from ._worker import Pieces

# How many of a call's arguments get a pickle of their own.
_ARGUMENTS_AHEAD = 16


class _ByName(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        return reduce_state(obj)


class _ByValue(Pickler):
    inherits = True

    def __init__(self, file: Any, protocol: int) -> None:
        super().__init__(file=file)

    def reducer_override(self, obj: Any) -> Any:
        reduction = reduce_state(obj)
        return super().reducer_override(obj) if reduction is NotImplemented else reduction


def dumps(value: object, by_name: bool) -> bytes:
    """Pickles what the script sends to a worker at its start."""
    return b"".join(piece for run in _runs_of([value], by_name) for piece in run)


class CallPickler:
    def __init__(self, by_name: bool) -> None:
        self._by_name = by_name
        self._latest: list[bytes] = []

    def pieces(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Pieces:
        """Returns pickles of lists, which only fill the memo, and then that of the call."""
        ahead = [function, *args, *kwargs.values()][: 1 + _ARGUMENTS_AHEAD]
        objects = [*([value] for value in ahead), (function, args, kwargs)]
        return self._joined(_runs_of(objects, self._by_name))

    def _joined(self, runs: list[list[Piece]]) -> Pieces:
        """Calls that wait here share one copy of what each has in common with the one before."""
        pieces: list[bytes] = []
        large, small = [], b""
        for piece in map(b"".join, runs):
            if len(piece) <= INLINE_BYTES:
                small += piece
                continue
            large.append(next(filter(piece.__eq__, self._latest), piece))
            pieces += [small, large[-1]]
            small = b""
        self._latest = large[:_ARGUMENTS_AHEAD]
        return tuple(filter(None, [*pieces, small]))


def _runs_of(objects: Sequence[object], by_name: bool) -> list[list[Piece]]:
    """Prefers names, so that all calls share the script's globals. A lambda has none."""
    if by_name:
        with contextlib.suppress(pickle.PicklingError, AttributeError):
            return _runs(_ByName, objects)
    return _runs(_ByValue, objects)


def _runs(kind: Any, objects: Sequence[object]) -> list[list[Piece]]:
    """Groups what a pickler writes. A large buffer stands alone, and no group spans two pickles."""
    runs: list[list[Piece]] = []

    def write(written: object) -> None:
        piece = piece_of(written)
        if len(piece) >= BUFFER_BYTES:
            runs.extend([[piece], []])
        else:
            runs[-1].append(piece)

    pickler = kind(SimpleNamespace(write=write), PROTOCOL)
    for each in objects:
        runs.append([])
        pickler.dump(each)
    return runs
