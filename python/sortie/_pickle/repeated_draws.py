"""Warns, once, if many calls get the same random generator in the same state."""

from __future__ import annotations

import sys
from typing import Iterable

from .._node.pickling import fingerprint

_REMEMBERED = 64


class RepeatedDraws:
    def __init__(self) -> None:
        self._states: dict[int, tuple[bytes | None, object]] = {}
        self._has_warned = False

    def note(self, generators: Iterable[object], shared: bool = False) -> None:
        """Takes the generators of one call. `shared` says that several processes run the call."""
        if self._has_warned:
            return
        for identity, generator in {id(each): each for each in generators}.items():
            state = fingerprint(generator)
            if shared or self._states.get(identity) == (state, generator):
                self._warn(generator)
                return
            if len(self._states) >= _REMEMBERED:
                del self._states[next(iter(self._states))]
            self._states[identity] = state, generator

    def _warn(self, generator: object) -> None:
        self._has_warned = True
        self._states.clear()
        print(
            f"sortie: warning: several calls get a copy of one random generator "
            f"(a {type(generator).__name__}), so they draw the same numbers, as under any pool; "
            "pass each call a seed of its own and make the generator there, "
            "as in numpy.random.default_rng([seed, i])",
            file=sys.stderr,
        )
