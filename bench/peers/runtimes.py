"""The runtimes to compare: how each is installed, which work it can do, and how much it gets."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..testbed import CORES
from .workloads import Workload


@dataclass(frozen=True)
class Peer:
    name: str
    title: str
    #: The module in `drivers` for each kind of workload that it can do.
    drivers: dict[str, str]
    #: Smaller sizes for some workloads, so that a slow peer takes seconds and not minutes.
    smaller_sizes: dict[str, int] = field(default_factory=dict)
    pypi: tuple[str, ...] = ()
    debian: str = ""
    mpi: str = ""
    #: Shell text that runs before each trial.
    setup: str = ""
    #: The command that starts a trial, if not plain `python`. `{python}` is the interpreter's path.
    launcher: tuple[str, ...] = ()
    #: Why the peer has no driver for a kind of workload, where `skip_reason` would guess wrongly.
    skip_reasons: dict[str, str] = field(default_factory=dict)
    #: Why the peer is slower here than its users may find it.
    caveat: str = ""

    @property
    def ours(self) -> bool:
        return self.name.startswith("sortie")

    def size(self, workload: Workload) -> int:
        return self.smaller_sizes.get(workload.name, workload.size)

    def skip_reason(self, workload: Workload) -> str:
        if workload.kind in self.skip_reasons:
            return self.skip_reasons[workload.kind]
        if workload.kind == "actors":
            return "was not tried with actors, or has none"
        if workload.kind == "mix":
            return "was not tried with tasks of several ranks"
        if workload.kind in MPI_KINDS:
            return "would run `mpiexec` for each task, so the loop of `mpiexec` stands for it"
        if "calls" in self.drivers:
            return "has no `map` in the interface that was measured"
        return "runs no Python calls"


MPI_KINDS = ["mpi-calls", "mpi-programs", "mix"]


def _driver(module: str, *kinds: str) -> dict[str, str]:
    return dict.fromkeys(kinds, module)


_SORTIE = {**_driver("sortie_calls", "calls", "map"), "commands": "sortie_run"}
_SORTIE_MPI = {"mpi-calls": "sortie_calls", **_driver("sortie_run", "mpi-programs", "mix")}

_SMALLER_SIZES = {
    "commands": 1_000,
    "start": 1,
    "round-trip": 100,
    "calls": 2_000,
    "map": 2_000,
    "uneven": 400,
}

_ALL = [
    Peer("sortie", "sortie", {**_SORTIE, **_SORTIE_MPI, "actors": "sortie_calls"}),
    Peer(
        "sortie-synced",
        "sortie, standing cluster",
        _SORTIE,
        smaller_sizes={"start": 3},
        setup="export SORTIE_DIR=$PWD/cluster; "
        f'"$SORTIE_BINARY" up --local-cpus {CORES} --interface lo',
        skip_reasons=dict.fromkeys([*MPI_KINDS, "actors"], "was left out to save time"),
    ),
    Peer("xargs", "`xargs`", _driver("xargs", "commands")),
    Peer(
        "parallel",
        "GNU parallel",
        _driver("parallel", "commands"),
        smaller_sizes={"commands": 500},
        debian="parallel",
        setup="export PARALLEL_SHELL=/bin/sh",
    ),
    Peer(
        "hyperqueue",
        "HyperQueue",
        _driver("hyperqueue", "commands"),
        smaller_sizes={"commands": 2_000},
        caveat="runs from its Python wheel",
        pypi=("hyperqueue==0.27.0",),
        skip_reasons=dict.fromkeys(["calls", "map"], "returns no value from a Python call"),
    ),
    Peer(
        "mpiexec",
        "A loop of `mpiexec`",
        _driver("mpiexec", "mpi-calls", "mpi-programs"),
        skip_reasons=dict.fromkeys(["commands", "calls", "map", "mix"], "runs one task at a time"),
    ),
    Peer(
        "process-pool",
        "`ProcessPoolExecutor`",
        _driver("process_pool", "commands", "calls", "map"),
        smaller_sizes={"commands": 2_000, "calls": 10_000, "map": 10_000, "uneven": 400},
    ),
    Peer(
        "mpi4py",
        "mpi4py.futures",
        _driver("mpi4py", "commands", "calls", "map"),
        smaller_sizes={**_SMALLER_SIZES, "commands": 2_000, "calls": 5_000, "map": 5_000},
        pypi=("mpi4py==4.1.2",),
        mpi="openmpi",
        launcher=(
            *("mpiexec.openmpi", "--bind-to", "none", "--mca", "mpi_yield_when_idle", "1"),
            *("-n", str(CORES + 1), "{python}", "-m", "mpi4py.futures"),
        ),
    ),
    Peer(
        "parsl",
        "Parsl",
        _driver("parsl", "commands", "calls"),
        smaller_sizes=_SMALLER_SIZES,
        pypi=("parsl==2026.10.26",),
    ),
    Peer(
        "dask",
        "Dask",
        _driver("dask", "commands", "calls", "map"),
        smaller_sizes=_SMALLER_SIZES,
        pypi=("distributed==2026.11.0",),
    ),
    Peer(
        "ray",
        "Ray",
        _driver("ray", "commands", "calls", "actors"),
        smaller_sizes={**_SMALLER_SIZES, "actor-turns": 2_000, "actor-calls": 10_000},
        pypi=("ray==2.61.0",),
        setup="export RAY_USAGE_STATS_ENABLED=0 RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0",
    ),
    Peer(
        "dragon",
        "Dragon",
        _driver("dragon", "commands", "calls"),
        smaller_sizes={
            "commands": 20,
            "start": 1,
            "round-trip": 10,
            "calls": 20,
            "grain": 4,
            "echo": 1,
        },
        caveat="needs spare cores, as its services spin",
        pypi=("rhapsody-py[dragon]==0.6.0", "dragonhpc==0.14.1"),
        launcher=("dragon", "--single-node-override", "{python}"),
        skip_reasons=dict.fromkeys(
            MPI_KINDS, "has its own way to start ranks, which was not tried"
        ),
    ),
]
PEERS = {peer.name: peer for peer in _ALL}
