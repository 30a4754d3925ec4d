"""What the peers run. Each function has its own imports, as Parsl does not send globals."""

from __future__ import annotations


def identity(value: object) -> object:
    return value


class Counter:
    def __init__(self) -> None:
        self.count = 0

    def increment(self) -> int:
        self.count += 1
        return self.count


def spin(seconds: float) -> float:
    """Uses that much CPU time. Time during which the runtime takes the core does not count."""
    if seconds:
        import time

        end = time.thread_time() + seconds
        while time.thread_time() < end:
            pass
    return seconds


def pid_after_sleep(seconds: float) -> int:
    import os
    import time

    time.sleep(seconds)
    return os.getpid()


def run_command(words: list[str]) -> int:
    import os

    return os.waitpid(os.posix_spawn(words[0], words, os.environb), 0)[1]


def add_ranks(number: int) -> int:
    import numpy
    from mpi4py import MPI

    total = numpy.zeros(1)
    MPI.COMM_WORLD.Allreduce(numpy.array([number + MPI.COMM_WORLD.rank], dtype=float), total)
    return int(total[0])
