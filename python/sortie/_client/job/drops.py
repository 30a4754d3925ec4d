"""Notices that the script has dropped a future, so that the cluster can delete its value."""

from __future__ import annotations

import threading
import weakref
from concurrent.futures._base import FINISHED
from typing import Any, Callable, Sequence

from ..future import Future, Proxy


class Drops:
    """Watches only the futures that other calls take, and those that have large values.

    Watching every future would slow down small calls, whose values cost the cluster nothing.
    """

    def __init__(self, pending: dict[int, Future[Any]], on_drop: Callable[[int], None]) -> None:
        """`on_drop` gets the ordinal of a dropped future. It runs in a finalizer, on any thread."""
        #: Held to take a future out of `pending`, so that no proxy replaces one that has just gone.
        self.lock = threading.Lock()
        self._pending = pending
        self._on_drop = on_drop
        # For each watched future, how many tasks the server must have before it hears of the drop.
        self._needed_by: dict[int, int] = {}
        self._large: set[int] = set()

    def note_inputs(self, ordinal: int, inputs: Sequence[Future[Any]]) -> list[Future[Any]]:
        """Notes that a call takes these futures. Returns proxies of those that may fail it."""
        proxies: list[Future[Any]] = []
        with self.lock:
            for future in inputs:
                future._is_input = True
                if not future.done() or future._ordinal in self._needed_by:
                    self._watch(future, needed_by=ordinal + 1)
                has_succeeded = future._state == FINISHED and future._exception is None
                if future._command or not has_succeeded:
                    proxies.append(Proxy.of(future))
                    if self._pending.get(future._ordinal) is future:
                        self._pending[future._ordinal] = proxies[-1]
        return proxies

    def note_large_value(self, future: Future[Any]) -> None:
        """Must be called before the future is settled."""
        with self.lock:
            if future._ordinal not in self._needed_by and not isinstance(future, Proxy):
                self._watch(future, needed_by=0)
            if future._ordinal in self._needed_by:
                self._large.add(future._ordinal)

    def forget(self, dropped: list[int]) -> dict[int, int]:
        """Picks the dropped futures that have a large value, or may get one.

        Each comes with the number of tasks that must reach the server before the news of its drop.
        """
        with self.lock:
            needed_by = {ordinal: self._needed_by.pop(ordinal) for ordinal in dropped}
            news = {n: needed_by[n] for n in dropped if n in self._large or n in self._pending}
            self._large.difference_update(dropped)
        return news

    def _watch(self, future: Future[Any], needed_by: int) -> None:
        if future._ordinal not in self._needed_by:
            weakref.finalize(future, self._on_drop, future._ordinal).atexit = False
        self._needed_by[future._ordinal] = needed_by
