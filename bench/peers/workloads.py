"""The workloads that the peers are given. `measures` has the code that runs each."""

from __future__ import annotations

from dataclasses import dataclass

from .measures import BUSY, ECHO_MB, MIX_CPUS, MIX_WORKERS, SLOW_ITEMS


@dataclass(frozen=True)
class Workload:
    name: str
    #: The heading of the workload's column in the manual.
    title: str
    #: What the figure is, as a sentence for the manual.
    description: str
    unit: str
    #: Selects the peer's driver, and the manual's table.
    kind: str
    size: int
    #: What `size` counts.
    counted: str
    #: Workloads that name the same trial share one start of each peer, as a start can take seconds.
    trial: str = ""
    mpi: str = ""

    @property
    def measure(self) -> str:
        """The name of the method of `Meter` that runs this workload."""
        return self.name.removesuffix(f"-{self.mpi}").replace("-", "_")

    @property
    def more_is_better(self) -> bool:
        return self.unit.endswith("/s")


def _for_each_mpi(kind: str, description: str, mpich: int, openmpi: int) -> list[Workload]:
    return [
        Workload(f"{kind}-{mpi}", title, description, "tasks/s", kind, size, "tasks", mpi=mpi)
        for mpi, title, size in [("mpich", "MPICH", mpich), ("openmpi", "Open MPI", openmpi)]
    ]


_ALL = [
    Workload(
        "commands", "Rate", "Each task runs `/bin/true`.", "tasks/s", "commands", 5_000, "tasks"
    ),
    Workload(
        "start",
        "First result",
        "The first result is timed from the import of the runtime.",
        "ms",
        "calls",
        9,
        "starts",
    ),
    Workload(
        "round-trip",
        "Round trip",
        "A round trip is one call that is submitted and waited for.",
        "ms",
        "calls",
        1_000,
        "calls",
        trial="python",
    ),
    Workload(
        "calls",
        "Empty calls",
        "The empty calls are all made with `submit`, and then waited for.",
        "calls/s",
        "calls",
        50_000,
        "calls",
        trial="python",
    ),
    Workload(
        "map",
        "Empty items",
        "`map` is given no chunk size.",
        "items/s",
        "map",
        1_000_000,
        "items",
        trial="python",
    ),
    Workload(
        "uneven",
        "Uneven items",
        f"The uneven items are empty, except for {SLOW_ITEMS} adjacent items that each compute for "
        "10 to 90 ms.",
        "times the ideal",
        "map",
        10_000,
        "items",
        trial="python",
    ),
    Workload(
        "grain",
        "Shortest efficient task",
        f"The shortest efficient task is the shortest that keeps the cores {BUSY:.0%} busy.",
        "ms",
        "calls",
        80,
        "tasks of each length, or as many as take 1 to 4 s",
        trial="python",
    ),
    Workload(
        "echo",
        "Large values",
        f"A large value is {ECHO_MB} MB of `bytes`, which a call receives and returns.",
        "MB/s",
        "calls",
        3,
        "calls",
        trial="python",
    ),
    Workload(
        "actor-turns",
        "One at a time",
        "Each call adds one to a counter in an actor, and returns the count.",
        "calls/s",
        "actors",
        5_000,
        "calls",
        trial="actors",
    ),
    Workload(
        "actor-calls",
        "Pipelined",
        "Pipelined calls are all made, and then waited for.",
        "calls/s",
        "actors",
        20_000,
        "calls",
        trial="actors",
    ),
    *_for_each_mpi("mpi-calls", "Each call has two ranks, and imports NumPy.", 12, 6),
    *_for_each_mpi("mpi-programs", "Each program has two ranks.", 50, 8),
    Workload(
        "mix",
        "Total time",
        f"The tasks have 1 to 32 ranks, and sleep for 0.5 to 3 s. They run on {MIX_WORKERS} "
        f"workers that each claim to have {MIX_CPUS} cores.",
        "times the ideal",
        "mix",
        240,
        "tasks",
    ),
]
WORKLOADS = {workload.name: workload for workload in _ALL}
