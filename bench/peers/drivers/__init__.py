"""A module for each way to drive a peer. Each has `start(slots)`, which returns a `Driver`.

A driver need not stop its peer, because every process ends with the trial's namespaces. A driver's
imports count towards the peer's time to a first result, so a driver imports little but its peer.
"""

from __future__ import annotations

from .. import tasks

TYPE_CHECKING = False  # importing typing would add to every peer's start
if TYPE_CHECKING:
    from concurrent.futures import Executor
    from typing import Any, Callable, Sequence

    Function = Callable[[Any], Any]


class Driver:
    """A peer that is ready for work. `runtimes` says which of these methods each peer has."""

    def calls(self, function: Function, values: Sequence[Any]) -> list[Any]:
        """Submits a task for each value, and then waits for the results."""
        raise NotImplementedError

    def map(self, function: Function, values: Sequence[Any]) -> list[Any]:
        raise NotImplementedError

    def start_counter(self) -> Callable[[int], list[int]]:
        """Makes an actor of `tasks.Counter`.

        The function that it returns calls `increment` so many times, and then waits for them all.
        """
        raise NotImplementedError

    def commands(self, program: str, count: int) -> None:
        """Runs `program NUMBER` for each number below `count`. All must exit with 0."""
        codes = self.calls(tasks.run_command, [[program, str(number)] for number in range(count)])
        if codes != [0] * count:
            raise RuntimeError("a command failed")

    def mpi_calls(self, count: int) -> list[list[int]]:
        """Gives each rank's value of `tasks.add_ranks(NUMBER)`, for each number below `count`."""
        raise NotImplementedError

    def mpi_programs(self, program: str, count: int) -> str:
        """Runs a program on two ranks, `count` times, and gives all that it printed."""
        raise NotImplementedError

    def mix(self, shapes: Sequence[tuple[int, float]], workers: int, cpus: int) -> None:
        """Runs an MPI task for each (ranks, seconds) pair. Every rank runs `sleep`."""
        raise NotImplementedError

    def await_slots(self, slots: int) -> None:
        """Waits until every slot has run a call, as some peers start processes only on demand."""
        while len(set(self.calls(tasks.pid_after_sleep, [0.005] * 4 * slots))) < slots:
            pass

    def start_up_seconds(self) -> float:
        """Returns the time that a command-line tool needs to start, which rates leave out."""
        return 0


class ExecutorDriver(Driver):
    def __init__(self, pool: Executor) -> None:
        self.pool = pool

    def calls(self, function: Function, values: Sequence[Any]) -> list[Any]:
        futures = [self.pool.submit(function, value) for value in values]
        return [future.result() for future in futures]

    def map(self, function: Function, values: Sequence[Any]) -> list[Any]:
        return list(self.pool.map(function, values))
