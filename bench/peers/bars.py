"""What sortie's figures must be, as ratios within one run."""

from __future__ import annotations

import math
from dataclasses import dataclass

from .contest import Results
from .field import PEERS
from .workloads import WORKLOADS


@dataclass(frozen=True)
class Bar:
    """Sortie's figure over the best rival's: at least `limit` for a rate, at most that for a cost.

    With no rivals, the figure is a ratio already: to the lower bound on the time.
    """

    workload: str
    rivals: tuple[str, ...]
    limit: float
    ours: str = "sortie"


@dataclass(frozen=True)
class Verdict:
    bar: Bar
    figure: float
    rival: str
    rival_figure: float
    #: The rivals that have no figure.
    absent: list[str]

    @property
    def ratio(self) -> float:
        return self.figure / self.rival_figure

    @property
    def holds(self) -> bool:
        if WORKLOADS[self.bar.workload].more_is_better:
            return self.ratio >= self.bar.limit
        return math.isfinite(self.figure) and self.ratio <= self.bar.limit


_POOL = ("process-pool",)
_DISTRIBUTED = ("parsl", "dask", "ray", "dragon")
_EVERY = tuple(peer.name for peer in PEERS.values() if "calls" in peer.drivers and not peer.ours)

BARS = [
    Bar("commands", ("xargs",), 1),
    Bar("commands", ("hyperqueue",), 1),
    Bar("calls", _POOL, 4),
    Bar("calls", _DISTRIBUTED, 15),
    Bar("calls", ("sortie",), 0.7, ours="sortie-synced"),
    Bar("map", _POOL, 100),
    Bar("uneven", (), 1.1),
    Bar("round-trip", _POOL, 2),
    Bar("round-trip", _DISTRIBUTED, 0.2),
    Bar("echo", _EVERY, 2),
    Bar("start", _POOL, 2),
    Bar("mpi-calls-mpich", ("mpiexec",), 2),
    Bar("mpi-calls-openmpi", ("mpiexec",), 2),
    Bar("mpi-programs-mpich", ("mpiexec",), 0.95),
    Bar("mpi-programs-openmpi", ("mpiexec",), 0.95),
    Bar("grain", _DISTRIBUTED, 0.1),
    Bar("mix", (), 1.05),
]


def judge(bar: Bar, results: Results) -> Verdict | None:
    """There is no verdict unless sortie and one of the rivals have figures."""
    ours = results.figure(bar.ours, bar.workload)
    figures = {rival: results.figure(rival, bar.workload) for rival in bar.rivals}
    present = {rival: figure for rival, figure in figures.items() if figure is not None}
    if ours is None or (bar.rivals and not present):
        return None
    if not bar.rivals:
        return Verdict(bar, ours, "", 1, [])
    pick = max if WORKLOADS[bar.workload].more_is_better else min
    best = pick(present, key=present.__getitem__)
    return Verdict(bar, ours, best, present[best], [r for r in bar.rivals if r not in present])
