"""`Executor.map` with chunks of a fixed size."""

from __future__ import annotations

import collections
import concurrent.futures
import functools
import itertools
import time
from typing import Any, Callable, Collection, Generator, Iterable, Iterator

from ..._node import payload
from ..calls.calls import Calls
from ..future import Future
from ..options import Options
from .progress import Progress


def fixed_map(
    calls: Calls,
    options: Options,
    function: object,
    iterables: tuple[Iterable[Any], ...],
    deadline: float | None,
    chunksize: int,
    buffersize: int | None,
    bar: Progress | None,
) -> Iterator[Any]:
    """Submits all chunks now, or with a buffersize that many now and one more for each result."""
    items = zip(*iterables)
    chunks = iter(lambda: list(itertools.islice(items, chunksize)), [])
    mode = 0 if chunksize == 1 else payload.CHUNK | payload.STAR

    def submit_each() -> Iterator[Future[Any]]:
        total = 0
        for args in chunks if mode else items:
            future = calls.submit(options, function, args, {}, mode)
            if bar:
                count = len(args) if mode else 1
                total += count
                future.add_done_callback(functools.partial(_count_ended, bar, count))
            yield future
        if bar:
            bar.set_total(total)

    futures = submit_each()
    submitted: collections.deque[Future[Any]] = collections.deque()
    try:
        submitted.extend(itertools.islice(futures, buffersize))
    except KeyboardInterrupt:
        _abandon(calls, submitted, bar, interrupted=True)
        raise

    def results_of(future: Future[Any]) -> Iterable[Any]:
        if chunksize == 1:
            return [future.result(0)]
        if future.exception(0) is not None:
            return _until_failure(future)
        return map(list, zip(*future.result())) if options.ranks else future.result()

    return _in_order(calls, submitted, futures, results_of, deadline, bar)


def _in_order(
    calls: Calls,
    submitted: collections.deque[Future[Any]],
    later: Iterator[Future[Any]],
    results_of: Callable[[Future[Any]], Iterable[Any]],
    deadline: float | None,
    bar: Progress | None,
) -> Generator[Any, None, None]:
    interrupted = False
    try:
        while submitted:
            if calls.job.intake.is_open():
                submitted.extend(itertools.islice(later, 1))
            submitted[0].exception(time_left(deadline))
            yield from consume(results_of(submitted.popleft()))
            # After a shutdown this raises an exception, so that no item is dropped silently.
            if not submitted:
                submitted.extend(itertools.islice(later, 1))
        if bar:
            bar.complete()
    except KeyboardInterrupt:
        interrupted = True
        raise
    finally:
        _abandon(calls, submitted, bar, interrupted)


def _abandon(
    calls: Calls, unread: Collection[Future[Any]], bar: Progress | None, interrupted: bool
) -> None:
    """Cancels the tasks whose results will not be read.

    After Ctrl-C the running tasks are ended too, because the executor of a notebook lives on.
    """
    if unread:
        calls.job.cancel(list(unread), unstarted=not interrupted, wait=False)
    if bar:
        bar.close()


def _count_ended(bar: Progress, items: int, future: concurrent.futures.Future[Any]) -> None:
    if not future.cancelled():
        bar.advance(items)


def _until_failure(chunk: Future[Any]) -> Iterator[Any]:
    """Yields the results of a failed chunk, and raises at the item that failed."""
    yield from chunk._chunk_results
    chunk.result()


def consume(results: Iterable[Any]) -> Iterable[Any]:
    """Iterates over a list and empties it, so that each result is freed once it has been used."""
    if not isinstance(results, list):
        return results
    results.reverse()
    return itertools.starmap(results.pop, itertools.repeat((), len(results)))


def time_left(deadline: float | None) -> float | None:
    return None if deadline is None else max(deadline - time.monotonic(), 0)
