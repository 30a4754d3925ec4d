"""The targets that sortie sets itself, as ratios to other runtimes in the same run."""

from __future__ import annotations

import math
from dataclasses import dataclass

from .comparison import Results
from .runtimes import PEERS
from .workloads import WORKLOADS


@dataclass(frozen=True)
class Target:
    """A limit on sortie's figure divided by the best figure among some rivals.

    The ratio must be at least `limit` for a rate, and at most `limit` for a cost. A target without
    rivals is for a figure that is already a ratio, namely to the shortest possible time.
    """

    workload: str
    rivals: tuple[str, ...]
    limit: float
    ours: str = "sortie"


@dataclass(frozen=True)
class Verdict:
    """How sortie did on one target. `rival` is the rival with the best figure."""

    target: Target
    figure: float
    rival: str
    rival_figure: float
    #: The rivals that have no figure.
    absent: list[str]

    @property
    def ratio(self) -> float:
        return self.figure / self.rival_figure

    @property
    def is_met(self) -> bool:
        if WORKLOADS[self.target.workload].more_is_better:
            return self.ratio >= self.target.limit
        return math.isfinite(self.figure) and self.ratio <= self.target.limit


_POOL = ("process-pool",)
_DISTRIBUTED = ("parsl", "dask", "ray", "dragon")
_ALL_PYTHON = tuple(
    peer.name for peer in PEERS.values() if "calls" in peer.drivers and not peer.ours
)

TARGETS = [
    Target("commands", ("xargs",), 1),
    Target("commands", ("hyperqueue",), 1),
    Target("calls", _POOL, 4),
    Target("calls", _DISTRIBUTED, 15),
    Target("calls", ("sortie",), 0.7, ours="sortie-synced"),
    Target("map", _POOL, 100),
    Target("uneven", (), 1.1),
    Target("round-trip", _POOL, 2),
    Target("round-trip", _DISTRIBUTED, 0.2),
    Target("echo", _ALL_PYTHON, 2),
    Target("actor-turns", ("ray",), 2),
    Target("actor-calls", ("ray",), 2),
    Target("start", _POOL, 2),
    Target("mpi-calls-mpich", ("mpiexec",), 2),
    Target("mpi-calls-openmpi", ("mpiexec",), 2),
    Target("mpi-programs-mpich", ("mpiexec",), 0.95),
    Target("mpi-programs-openmpi", ("mpiexec",), 0.95),
    Target("grain", _DISTRIBUTED, 0.1),
    Target("mix", (), 1.05),
]


def judge(target: Target, results: Results) -> Verdict | None:
    """Returns None if sortie has no figure, or if none of the rivals has one."""
    ours = results.figure(target.ours, target.workload)
    figures = {rival: results.figure(rival, target.workload) for rival in target.rivals}
    present = {rival: figure for rival, figure in figures.items() if figure is not None}
    if ours is None or (target.rivals and not present):
        return None
    if not target.rivals:
        return Verdict(target, ours, "", 1, [])
    pick = max if WORKLOADS[target.workload].more_is_better else min
    best = pick(present, key=present.__getitem__)
    return Verdict(
        target, ours, best, present[best], [r for r in target.rivals if r not in present]
    )
