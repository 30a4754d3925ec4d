"""`Executor.map` with chunks that are sized by how long the items take.

Chunks start with one item, and grow until they take about 10 ms. A chunk that meets slow items
stops early, and its remaining items are submitted again, starting with chunks of one item. So fast
items travel in thousands, and slow items spread over all cores, wherever they are in the input.
"""

from __future__ import annotations

import concurrent.futures
import functools
import heapq
import queue
import threading
from typing import Any, Generator, Iterator, NamedTuple

from ..._node import chunks
from ..calls.calls import Calls
from ..future import Future, failure_of
from ..options import Options
from .fixed import consume, time_left
from .items import Items
from .progress import Progress

# This is long enough to hide the cost of a task, and well below chunks.CHUNK_SECONDS.
_TARGET_SECONDS = 0.01
_TARGET_BYTES = 1 << 20
_MAX_ITEMS = 16384
# This many chunks may be in flight, plus two for each running task. That limit is looked at again
# at each tick, so it rises while there are free cores.
_WINDOW = 64
_TICK_SECONDS = 0.1
# With max_workers=1, a map of at most this many items is submitted all at once. Its items then run
# before any later call.
_FEW_ITEMS = 1000


class _Range(NamedTuple):
    """Items that are still to be submitted. Chunks grow with their distance from `origin`."""

    start: int
    end: int
    origin: int


class _ChunkOutcome(NamedTuple):
    """The results of consecutive items, and the exception of the next item if that failed."""

    start: int
    results: list[Any]
    failure: BaseException | None


class AdaptiveMap:
    """Submits from its own thread, so that the work goes on even if no result is being read."""

    def __init__(
        self, calls: Calls, options: Options, items: Items, bar: Progress | None, is_serial: bool
    ) -> None:
        """`is_serial` says that one task runs at a time, so the items must run in their order."""
        self._is_serial = is_serial
        self._bar = bar
        self._interrupted = False
        self._job = calls.job
        self._prepare = functools.partial(
            calls.prepare, options, items.function, kwargs=items.keywords(), mode=items.mode
        )
        self._items = items.values
        self._count = len(self._items)
        if bar:
            bar.set_total(self._count)
        self._alone = set(items.alone.values())
        submitted = dict(sorted({**items.alone, **items.early}.items()))
        self._in_flight = {future: (start, start + 1) for start, future in submitted.items()}
        # The ranges are the gaps between the items that have been submitted already.
        bounds = zip([-1, *submitted], [*submitted, self._count])
        self._ranges = [_Range(before + 1, end, 0) for before, end in bounds if before + 1 < end]
        # The most items that a chunk should have, judged by the latest chunk's time and size.
        self._size_by_time = 1
        self._size_by_bytes = _MAX_ITEMS
        self._finished: queue.SimpleQueue[Future[Any] | None] = queue.SimpleQueue()
        self._outcomes: queue.SimpleQueue[_ChunkOutcome | BaseException] = queue.SimpleQueue()

    def start(self, deadline: float | None) -> Iterator[Any]:
        self._job.intake.begin_map()
        try:
            for future in self._in_flight:
                future.add_done_callback(self._finished.put)
            self._fill_window()
            threading.Thread(target=self._submit_all, name="sortie-map", daemon=True).start()
        except BaseException:
            self._job.cancel(list(self._in_flight), unstarted=False, wait=False)
            self._job.intake.end_map()
            raise
        return self._in_order(deadline)

    def _in_order(self, deadline: float | None) -> Generator[Any, None, None]:
        early: dict[int, _ChunkOutcome] = {}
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
            self._interrupted = True  # so the running tasks are ended too
            raise
        finally:
            self._finished.put(None)
            if self._bar:
                self._bar.close()

    def _receive(self, early: dict[int, _ChunkOutcome], deadline: float | None) -> None:
        try:
            outcome = self._outcomes.get(timeout=time_left(deadline))
        except queue.Empty:
            raise concurrent.futures.TimeoutError from None
        if isinstance(outcome, BaseException):
            raise outcome
        early[outcome.start] = outcome

    def _submit_all(self) -> None:
        stop_reason: BaseException = concurrent.futures.CancelledError()
        try:
            while (self._in_flight or self._ranges) and self._take_finished():
                try:
                    self._fill_window()
                except RuntimeError as refusal:  # the results in flight are still delivered
                    self._ranges.clear()
                    if isinstance(refusal, concurrent.futures.BrokenExecutor):
                        stop_reason = refusal
            if self._in_flight:
                self._job.cancel(list(self._in_flight), unstarted=not self._interrupted, wait=False)
        except BaseException as error:
            stop_reason = error
        finally:
            self._items = ()
            self._outcomes.put(stop_reason)  # the reader raises this only if an outcome is missing
            self._job.intake.end_map()

    def _take_finished(self) -> bool:
        """Handles the next chunk that finishes, if any does.

        Returns False if the reader has stopped.
        """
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
        self._outcomes.put(_ChunkOutcome(start, results, failure))
        if rest < end:
            heapq.heappush(self._ranges, _Range(rest, end, rest))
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
        self._size_by_time = int(_TARGET_SECONDS * len(chunk.values) / max(chunk.seconds, 1e-9))
        results, stop_reason = chunks.unpack(chunk)
        return results, failure if stop_reason is None else stop_reason

    def _fill_window(self) -> None:
        while self._ranges and len(self._in_flight) - len(self._alone) < self._window():
            start, end, origin = heapq.heappop(self._ranges)
            limits = self._size_by_time, self._size_by_bytes, self._size_by_position(start, origin)
            stop = min(start + max(min(*limits, _MAX_ITEMS), 1), end)
            if stop < end:
                heapq.heappush(self._ranges, _Range(stop, end, origin))
            self._submit(start, stop)

    def _window(self) -> int:
        if not self._is_serial:
            return _WINDOW + 2 * self._job.results.running
        # A longer map has one chunk in flight. Otherwise the remaining items of a chunk that stops
        # early would run after the later chunks.
        return _FEW_ITEMS if self._count <= _FEW_ITEMS else 1

    def _size_by_position(self, start: int, origin: int) -> int:
        if self._is_serial:  # no other core is waiting for items
            return _MAX_ITEMS
        # Chunks are small near the origin, where slow items may follow, so that each core gets some
        # of those. They are small again near the end, so that all cores finish together.
        return min(start - origin, self._count - start) // (8 + 2 * self._job.results.running)

    def _submit(self, start: int, end: int) -> None:
        future, step, data = self._prepare(self._items[start:end])
        if step:
            size = len(data) + (future._parts.new_bytes if future._parts else 0)
            self._size_by_bytes = _TARGET_BYTES * (end - start) // size
            self._job.intake.submit(future, step, data, of_map=True)
        self._in_flight[future] = start, end
        future.add_done_callback(self._finished.put)
