"""`Executor.map` with chunks sized by how long the items take.

Chunks grow from one item until they take about 10 ms. One that meets slow items stops early,
and the rest of it is dealt out again, starting from one item. So cheap items travel in
thousands, and slow ones spread over all cores wherever they lie in the input.
"""

from __future__ import annotations

import concurrent.futures
import heapq
import queue
import threading
from typing import Any, Generator, Iterator, NamedTuple

from ._calls import Calls
from ._future import Future, failure_of
from ._items import Items
from ._map import consume, time_left
from ._node import chunks
from ._options import Options
from ._progress import Progress

# Long enough to hide the cost of a task, and well below chunks.CHUNK_SECONDS.
_TARGET_SECONDS = 0.01
_TARGET_BYTES = 1 << 20
_MAX_ITEMS = 16384
# Chunks in flight, beyond twice those running. The window widens at each tick while cores are free.
_WINDOW = 64
_TICK_SECONDS = 0.1
# With one worker, this many items go at once and singly, and so run before any later call.
_FEW_ITEMS = 1000


class _Span(NamedTuple):
    """Items that are yet to be submitted. Chunks grow with their distance from the origin."""

    start: int
    end: int
    origin: int


class _Piece(NamedTuple):
    """The results of consecutive items, and the exception of the next one if it failed."""

    start: int
    results: list[Any]
    failure: BaseException | None


class AdaptiveMap:
    """Submits from a thread of its own, so that the work goes on whether or not it is read."""

    def __init__(
        self, calls: Calls, options: Options, items: Items, bar: Progress | None, is_serial: bool
    ) -> None:
        """Is_serial says that only one task runs at a time, so that the items keep their order."""
        self._is_serial = is_serial
        self._bar = bar
        self._interrupted = False
        self._calls = calls
        self._options = options
        self._function, self._mode, self._keywords = items.function, items.mode, items.keywords()
        self._items = items.values
        self._count = len(self._items)
        if bar:
            bar.set_total(self._count)
        self._alone = set(items.alone.values())
        submitted = dict(sorted({**items.alone, **items.early}.items()))
        self._in_flight = {future: (start, start + 1) for start, future in submitted.items()}
        bounds = zip([-1, *submitted], [*submitted, self._count])
        self._spans = [_Span(before + 1, end, 0) for before, end in bounds if before + 1 < end]
        self._by_time = 1  # the most items in a chunk, by the latest one's duration
        self._by_size = _MAX_ITEMS  # and by its pickle
        self._finished: queue.SimpleQueue[Future[Any] | None] = queue.SimpleQueue()
        self._pieces: queue.SimpleQueue[_Piece | BaseException] = queue.SimpleQueue()

    def start(self, deadline: float | None) -> Iterator[Any]:
        self._calls.job.add_feeder()
        try:
            for future in self._in_flight:
                future.add_done_callback(self._finished.put)
            self._fill_window()
            threading.Thread(target=self._feed, name="sortie-map", daemon=True).start()
        except BaseException:
            self._calls.job.cancel(list(self._in_flight), unstarted=False, wait=False)
            self._calls.job.remove_feeder()
            raise
        return self._in_order(deadline)

    def _in_order(self, deadline: float | None) -> Generator[Any, None, None]:
        early: dict[int, _Piece] = {}
        position = 0
        try:
            while position < self._count:
                while position not in early:
                    self._receive(early, deadline)
                _, results, failure = early.pop(position)
                position += len(results)
                yield from consume(results)
                if failure is not None:
                    raise failure
        except KeyboardInterrupt:
            self._interrupted = True  # which ends the running tasks too
            raise
        finally:
            self._finished.put(None)
            if self._bar:
                self._bar.close()

    def _receive(self, early: dict[int, _Piece], deadline: float | None) -> None:
        try:
            piece = self._pieces.get(timeout=time_left(deadline))
        except queue.Empty:
            raise concurrent.futures.TimeoutError from None
        if isinstance(piece, BaseException):
            raise piece
        early[piece.start] = piece

    def _feed(self) -> None:
        obstacle: BaseException = concurrent.futures.CancelledError()
        try:
            while (self._in_flight or self._spans) and self._take_finished():
                try:
                    self._fill_window()
                except RuntimeError as refusal:  # what is in flight may still come first
                    self._spans.clear()
                    if isinstance(refusal, concurrent.futures.BrokenExecutor):
                        obstacle = refusal
            if self._in_flight:
                unstarted = not self._interrupted
                self._calls.job.cancel(list(self._in_flight), unstarted, wait=False)
        except BaseException as error:
            obstacle = error
        finally:
            self._items = ()
            self._pieces.put(obstacle)  # read only if a piece is missing
            self._calls.job.remove_feeder()

    def _take_finished(self) -> bool:
        """Returns False once the reader has stopped."""
        try:
            future = self._finished.get(timeout=_TICK_SECONDS)
        except queue.Empty:
            return True
        if future is None:
            return False
        start, end = self._in_flight.pop(future)
        results, failure = self._outcome_of(future)
        rest = end if future.cancelled() else start + len(results) + (failure is not None)
        if self._bar and not future.cancelled():
            self._bar.advance(rest - start)
        self._pieces.put(_Piece(start, results, failure))
        if rest < end:
            heapq.heappush(self._spans, _Span(rest, end, rest))
        return True

    def _outcome_of(self, future: Future[Any]) -> tuple[list[Any], BaseException | None]:
        failure = failure_of(future)
        if future in self._alone:
            self._alone.remove(future)
            return [future.result()] if failure is None else [], failure
        fields = future.result() if failure is None else future._chunk_results
        if not fields:
            return [], failure
        chunk = chunks.Results(*fields)
        self._by_time = int(_TARGET_SECONDS * len(chunk.values) / max(chunk.seconds, 1e-9))
        results, obstacle = chunks.unpack(chunk)
        return results, failure if obstacle is None else obstacle

    def _fill_window(self) -> None:
        while self._spans and len(self._in_flight) - len(self._alone) < self._window():
            start, end, origin = heapq.heappop(self._spans)
            size = max(
                min(self._by_time, self._by_size, self._by_place(start, origin), _MAX_ITEMS), 1
            )
            stop = min(start + size, end)
            if stop < end:
                heapq.heappush(self._spans, _Span(stop, end, origin))
            self._submit(start, stop)

    def _window(self) -> int:
        if not self._is_serial:
            return _WINDOW + 2 * self._calls.job.running
        # The rest of a chunk that stops early would come after any chunks that are in flight.
        return _FEW_ITEMS if self._count <= _FEW_ITEMS else 1

    def _by_place(self, start: int, origin: int) -> int:
        if self._is_serial:  # no other core waits for a share
            return _MAX_ITEMS
        # Small near the origin, where slow items may follow, so that each core gets some.
        # Small again toward the end, so that all cores finish together.
        return min(start - origin, self._count - start) // (8 + 2 * self._calls.job.running)

    def _submit(self, start: int, end: int) -> None:
        future, step, data = self._calls.prepare(
            self._options, self._function, self._items[start:end], self._keywords, self._mode
        )
        if step:
            size = len(data) + (future._parts.new_bytes if future._parts else 0)
            self._by_size = _TARGET_BYTES * (end - start) // size
            self._calls.job.submit(future, step, data, feeder=True)
        self._in_flight[future] = start, end
        future.add_done_callback(self._finished.put)
