from __future__ import annotations

import os
import sys

from .tool import Tool, run


class Loop(Tool):
    def __init__(self, slots: int) -> None:
        self.launch = [f"mpiexec.{os.environ['BENCH_MPI']}", "-n", slots]

    def start_up_seconds(self) -> float:
        """A loop has no start-up time of its own."""
        return 0

    def mpi_calls(self, count: int) -> list[list[int]]:
        def call(number: int) -> list[int]:
            # Each rank prints with a single write, as the launcher may mix the ranks' output.
            text = (
                "import os; from bench.peers.tasks import add_ranks; "
                f"os.write(1, b'%d ' % add_ranks({number}))"
            )
            return [int(word) for word in run(*self.launch, sys.executable, "-c", text).split()]

        return [call(number) for number in range(count)]

    def mpi_programs(self, program: str, count: int) -> str:
        return "".join(run(*self.launch, program) for _ in range(count))


start = Loop
