"""Runs several items of a `map` as one task."""

from __future__ import annotations

import functools
import os
import sys
import time
import timeit
from types import CoroutineType
from typing import Any, Callable, Iterable, NamedTuple

from .errors import Outcome, report
from .large import BUFFER_BYTES
from .pickling import SCALARS, flat_copy, loads, unchanging_types
from .reducers import Reduced
from .results import ResultPickler, dump_result, pickle_value

# After this long a timed chunk hands back its remaining items, so that other cores can run them.
CHUNK_SECONDS = 0.05


class Results(NamedTuple):
    """What a timed chunk returns."""

    values: list[Any]
    #: The positions of the values that were pickled at once, before the next item could change
    #: them.
    pickled: list[int]
    #: The script's classes that those pickles refer to.
    classes: list[Any]
    seconds: float


def finish(coroutine: Any) -> object:
    import asyncio

    return asyncio.run(coroutine)


def is_at(directory: str) -> bool:
    try:
        return os.getcwd() == directory
    except OSError:  # a call has left the runner in a folder that is gone
        return False


@functools.lru_cache(maxsize=None)
def _system_call_seconds() -> float:
    """Measures a system call that is quicker than `chdir`."""
    return min(timeit.repeat(os.getppid, repeat=100, number=1))


def run_timed(callee: Callable[..., Any], items: Iterable[Any], star: bool, home: str) -> Outcome:
    """Runs each item as if it were a call of its own, until the chunk's time is up."""
    values: list[Any] = []
    pickled: list[int] = []
    pickler = ResultPickler()
    pickler.classes = {}
    failure = None
    unchanging = unchanging_types()
    clock = time.perf_counter
    system_call = _system_call_seconds()
    started = before = clock()
    deadline = started + CHUNK_SECONDS
    try:
        for item in items:
            value = callee(*item) if star else callee(item)
            if type(value) not in unchanging:
                value = finish(value) if type(value) is CoroutineType else value
                copy = flat_copy(value, unchanging)
                if copy is None:
                    pickler.start_afresh()
                    pieces = pickler.pieces(value)
                    if sum(map(len, pieces)) >= BUFFER_BYTES:
                        values.append(value)  # no item will follow, so it needs no copy
                        break
                    copy = b"".join(pieces)
                    pickled.append(len(values))
                value = copy
            values.append(value)
            now = clock()
            # An item that took less time than a system call cannot have changed the directory.
            if not 0 < now - before < system_call:
                if now > deadline or not is_at(home):
                    break  # the next chunk starts in the right directory again
                now = clock()
            before = now
    except BaseException as error:
        failure = error
    results = (_packed(values), pickled, list(pickler.classes.values()), clock() - started)
    if failure is None:
        return pickle_value(results, of_rank=False), None
    return report(failure, dump_result(results))


def _packed(values: list[Any]) -> object:
    """Packs NumPy's numbers into an array, because they are slow to pickle one by one."""
    kinds = set(map(type, values))
    if len(kinds) == 1 and kinds <= unchanging_types() - SCALARS:
        return Reduced(list, sys.modules["numpy"].array(values, dtype=kinds.pop()))
    return values


def unpack(results: Results) -> tuple[list[Any], BaseException | None]:
    """Runs in the script. Returns the values up to one that cannot be unpickled, and its error."""
    values = results.values
    for position in results.pickled:
        try:
            values[position] = loads(values[position])
        except BaseException as error:
            return values[:position], error
    return values, None


def run_fixed(
    callee: Callable[..., Any], items: Iterable[Any], of_rank: bool, home: str
) -> Outcome:
    """Runs a chunk whose size the user chose. As in ProcessPoolExecutor, it has one pickle."""
    results: list[object] = []
    failure = None
    try:
        for item in items:
            value = callee(*item)
            results.append(finish(value) if type(value) is CoroutineType else value)
            if not is_at(home):
                os.chdir(home)
    except BaseException as error:
        failure = error

    if failure is None:
        try:
            return pickle_value(results, of_rank), None
        except Exception as error:
            failure = error
    # The results end before the first value that cannot be pickled.
    for position, value in enumerate(results):
        try:
            dump_result(value)
        except Exception as error:
            failure = error
            del results[position:]
            break
    return report(failure, None if of_rank else dump_result(results))
