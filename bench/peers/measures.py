"""Gives a peer each kind of work, checks that it was done, and works out the figure."""

from __future__ import annotations

import gc
import itertools
import math
import os
import random
import statistics
import time
from typing import Any, Callable, Sequence

from ..testbed import CORES, ROOT, check
from . import tasks
from .drivers import Driver
from .drivers.tool import run

SEED = 1
ECHO_MB = 64
SLOW_ITEMS = 40
BUSY = 0.9
#: Seconds. A peer that needs longer tasks than this gets no figure.
LONGEST_GRAIN = 0.25
MIX_WORKERS, MIX_CPUS = 2, 64


class Meter:
    """Each public method takes a workload's size, and returns its figure.

    `task_scale` shortens the tasks and shrinks their values, for --quick.
    """

    def __init__(self, driver: Driver, task_scale: float) -> None:
        self._driver = driver
        self._task_scale = task_scale

    def commands(self, count: int) -> float:
        def work(count: int) -> None:
            before = _newest_pid()
            self._driver.commands("/bin/true", count)
            _check_started(before, count)

        return self._rate(work, count)

    def calls(self, count: int) -> float:
        return self._rate(lambda count: self._call(tasks.identity, range(count)), count)

    def map(self, count: int) -> float:
        return self._rate(lambda count: self._map(tasks.identity, range(count)), count)

    def uneven(self, count: int) -> float:
        """The slow items are neighbours, so large chunks would put them all on one core."""
        self._map(tasks.spin, [0] * _warm_up(count))
        draw = random.Random(SEED)
        slow = [self._task_scale * draw.uniform(0.01, 0.09) for _ in range(SLOW_ITEMS)]
        empty = [0.0] * ((count - SLOW_ITEMS) // 2)
        return _seconds(self._map, tasks.spin, empty + slow + empty) / (sum(slow) / CORES)

    def round_trip(self, count: int) -> float:
        times = []
        for number in range(_warm_up(count) + count):
            began = time.perf_counter()
            self._call(tasks.identity, [number])
            times.append(time.perf_counter() - began)
        return 1000 * statistics.median(times[-count:])

    def echo(self, count: int) -> float:
        draw, megabytes = random.Random(SEED), ECHO_MB * self._task_scale
        times = []
        for _ in range(_warm_up(count) + count):
            value = draw.randbytes(int(megabytes * 1e6))  # new each time, so no cache has it
            began = time.perf_counter()
            results = self._driver.calls(tasks.identity, [value])
            times.append(time.perf_counter() - began)
            check(results == [value], "the echo differs from what was sent")
            del results
        return megabytes / statistics.median(times[-count:])

    def actor_turns(self, count: int) -> float:
        return self._actor_rate(
            lambda increment, count: [increment(1)[0] for _ in range(count)], count
        )

    def actor_calls(self, count: int) -> float:
        return self._actor_rate(lambda increment, count: increment(count), count)

    def grain(self, enough_tasks: int) -> float:
        """Returns the milliseconds of the shortest task that keeps the cores `BUSY`."""

        def busy(length: float) -> float:
            # Run for at least a second, with enough tasks that the first and last hardly matter.
            seconds = max(
                self._task_scale, min(enough_tasks * length / CORES, 4 * self._task_scale)
            )
            count = CORES * math.ceil(seconds / length)
            return count * length / CORES / _seconds(self._call, tasks.spin, [length] * count)

        each = CORES * _seconds(self._call, tasks.spin, [0] * enough_tasks) / enough_tasks
        guess = each * BUSY / (1 - BUSY)
        return 1000 * shortest_length(busy, guess, LONGEST_GRAIN * self._task_scale)

    def mpi_calls(self, count: int) -> float:
        def work(count: int) -> None:
            expected = [[2 * number + 1] * 2 for number in range(count)]
            check(self._driver.mpi_calls(count) == expected, "an MPI call gave a wrong result")

        return self._rate(work, count)

    def mpi_programs(self, count: int) -> float:
        program = os.path.abspath("ranks")
        run(f"mpicc.{os.environ['BENCH_MPI']}", "-o", program, ROOT / "tests/programs/ranks.c")

        def work(count: int) -> None:
            output = self._driver.mpi_programs(program, count)
            check(output.count("2 ranks sum to 1") == count, f"the programs printed {output!r}")

        return self._rate(work, count)

    def mix(self, count: int) -> float:
        shapes = [
            (ranks, round(self._task_scale * seconds, 3)) for ranks, seconds in mix_shapes(count)
        ]
        core_seconds = sum(ranks * seconds for ranks, seconds in shapes)
        bound = max(core_seconds / (MIX_WORKERS * MIX_CPUS), *(seconds for _, seconds in shapes))
        before = _newest_pid()
        seconds = _seconds(self._driver.mix, shapes, MIX_WORKERS, MIX_CPUS)
        _check_started(before, sum(ranks for ranks, _ in shapes))
        check(seconds >= bound, f"work of {bound:.2f} s cannot take {seconds:.2f} s")
        return seconds / bound

    def _call(self, function: Callable[[Any], object], values: Sequence[object]) -> None:
        check(self._driver.calls(function, values) == list(values), "a call gave a wrong result")

    def _map(self, function: Callable[[Any], object], values: Sequence[object]) -> None:
        check(self._driver.map(function, values) == list(values), "`map` gave a wrong result")

    def _actor_rate(
        self, call: Callable[[Callable[[int], list[int]], int], list[int]], count: int
    ) -> float:
        increment, expected = self._driver.start_counter(), itertools.count(1)

        def work(count: int) -> None:
            in_order = list(itertools.islice(expected, count))
            check(call(increment, count) == in_order, "an actor's calls did not run once, in order")

        return self._rate(work, count)

    def _rate(self, work: Callable[[int], None], count: int) -> float:
        work(_warm_up(count))
        seconds = _seconds(work, count)
        # At tiny sizes, subtracting the whole start-up could leave a negative time.
        return count / (seconds - min(self._driver.start_up_seconds(), seconds / 2))


def mix_shapes(count: int) -> list[tuple[int, float]]:
    """Returns the ranks and the seconds of each task. The seconds are log-uniform from 0.5 to 3."""
    draw = random.Random(SEED)
    return [(draw.randint(1, 32), 0.5 * 6 ** draw.random()) for _ in range(count)]


def shortest_length(busy: Callable[[float], float], guess: float, longest: float) -> float:
    """Halves or doubles a length until `busy` crosses `BUSY`, and interpolates between the two."""
    length = min(guess, longest)
    share = busy(length)
    enough = share >= BUSY
    while True:
        if length == longest and not enough:
            return math.inf
        last_length, last_share = length, share
        length = length / 2 if enough else min(2 * length, longest)
        share = busy(length)
        if (share >= BUSY) != enough:
            break
    # With a fixed cost for each task, 1 / share is a straight line in 1 / length.
    part = (1 / BUSY - 1 / last_share) / (1 / share - 1 / last_share)
    return 1 / (1 / last_length + part * (1 / length - 1 / last_length))


def _warm_up(count: int) -> int:
    return math.ceil(count / 10)


def _seconds(work: Callable[..., object], *arguments: object) -> float:
    gc.collect()  # do not charge this work for freeing the futures of earlier work
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def _newest_pid() -> int:
    """A trial has its own namespace of process ids, so only its processes and threads count."""
    with open("/proc/loadavg") as numbers:
        return int(numbers.read().split()[-1])


def _check_started(before: int, least: int) -> None:
    with open("/proc/sys/kernel/pid_max") as limit:
        started = (_newest_pid() - before) % int(limit.read())
    check(started >= least, f"{started} processes were started, and the work needs {least}")
