from __future__ import annotations

import os
from typing import Callable

import sortie

from .. import tasks
from . import Driver, ExecutorDriver


class Calls(ExecutorDriver):
    pool: sortie.Executor

    def start_counter(self) -> Callable[[int], list[int]]:
        counter = self.pool.actor(tasks.Counter)

        def increment(count: int) -> list[int]:
            futures = [counter.increment() for _ in range(count)]
            return [future.result() for future in futures]

        return increment

    def mpi_calls(self, count: int) -> list[list[int]]:
        two_ranks = self.pool.options(ranks=2)
        futures = [two_ranks.submit(tasks.add_ranks, number) for number in range(count)]
        return [future.result() for future in futures]  # type: ignore[misc]


def start(slots: int) -> Driver:
    if "SORTIE_DIR" in os.environ:
        return Calls(sortie.Executor())
    return Calls(sortie.Executor(local_cpus=slots))
