"""How large values move between the nodes of the lab, with sortie, Dask and Ray."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Callable

from .lab import require_lab, slurm_lab
from .nodes import ARGUMENT_SIZE, CHAINS, CPUS, LINKS, PART_SIZE
from .peers import install
from .peers.runtimes import PEERS
from .table import Baseline, Row, Target, TimesBaseline, Under, UnderBaseline
from .testbed import FULL, Testbed, check

RIVALS = ["dask", "ray"]
NUMPY = "numpy==2.4.6"
#: For each workload, its "seconds", and the MB that the login node has "sent" and "received".
Figures = dict[str, dict[str, float]]


def _python(runtime: str) -> Path:
    if runtime == "sortie":
        return Path(sys.executable)
    return install.from_pypi(f"{runtime}-numpy", [*PEERS[runtime].pypi, NUMPY])


def _measure(testbed: Testbed, runtime: str, nodes: int, *workloads: str) -> Figures:
    """Gives the runtime a lab of its own, whose end is also the end of the runtime's processes."""
    require_lab()
    python, megabytes = _python(runtime), testbed.sizes.value_mb
    # The lab has no route out, but Ray is told neither to report nor to look for one.
    settings = ["RAY_USAGE_STATS_ENABLED=0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0"]
    settings.append("OMP_NUM_THREADS=1")  # as in sortie's tasks
    with slurm_lab(testbed, nodes, CPUS) as lab:
        trial = [python, "-m", "bench.nodes.trial", runtime, nodes, megabytes, *workloads]
        figures: Figures = json.loads(lab.on_login(*settings, *trial).stdout.splitlines()[-1])
    # The lab's hosts share their files, so a runtime could move a value past every counter.
    sent = figures["broadcast"]["sent"]
    check(sent >= ARGUMENT_SIZE * megabytes, f"{runtime} sent only {sent:.1f} MB of the argument")
    return figures


def _rows(
    work: str,
    unit: str,
    figure: Callable[[Figures], float],
    measured: dict[str, Figures],
    targets: dict[str, Target | None],
) -> list[Row]:
    """Gives a row for each rival in `targets`, or a single row if no rival was measured."""
    ours = figure(measured["sortie"])
    rows = [
        Row(work, ours, unit, target, True, Baseline(PEERS[name].title, figure(measured[name])))
        for name, target in targets.items()
        if name in measured
    ]
    return rows or [Row(work, ours, unit, next(iter(targets.values())), True)]


def _chains(megabytes: int, measured: dict[str, Figures]) -> list[Row]:
    in_all = CHAINS * LINKS * megabytes
    work = f"{CHAINS} chains of {megabytes} MB arrays, {in_all:,} MB in all"

    def share(figures: Figures) -> float:
        return 100 * (figures["chains"]["sent"] + figures["chains"]["received"]) / in_all

    def seconds(figures: Figures) -> float:
        return figures["chains"]["seconds"]

    through = f"{work}: bytes through the login node"
    return [
        *_rows(through, "%", share, measured, dict.fromkeys(RIVALS, Under(2))),
        *_rows(
            f"{work}: time",
            "s",
            seconds,
            measured,
            {"dask": UnderBaseline(1.5), "ray": UnderBaseline()},
        ),
    ]


def _all_to_all(megabytes: int, nodes: int, measured: dict[str, Figures]) -> list[Row]:
    in_all = nodes**2 * PART_SIZE * megabytes
    return _rows(
        f"An all-to-all of {in_all:,} MB on {nodes} nodes",
        "MB/s",
        lambda figures: in_all / figures["all_to_all"]["seconds"],
        measured,
        {"dask": TimesBaseline(2), "ray": TimesBaseline(1)},
    )


def _broadcast(megabytes: int, nodes: int, measured: dict[str, Figures]) -> list[Row]:
    size = ARGUMENT_SIZE * megabytes
    work = f"One argument of {size} MB for {nodes} nodes"

    def copies(figures: Figures) -> float:
        return figures["broadcast"]["sent"] / size

    def seconds(figures: Figures) -> float:
        return figures["broadcast"]["seconds"]

    leaves = f"{work}: it leaves the login node"
    return [
        *_rows(leaves, "times", copies, measured, dict.fromkeys(RIVALS, Under(1.5))),
        *_rows(f"{work}: time", "s", seconds, measured, dict.fromkeys(RIVALS)),
    ]


def on_four_nodes(testbed: Testbed) -> list[Row]:
    """With --quick, sortie runs alone, so that nothing is installed."""
    nodes, megabytes = 4, testbed.sizes.value_mb
    measured = {
        runtime: _measure(testbed, runtime, nodes, "chains", "all_to_all", "broadcast")
        for runtime in ["sortie", *(RIVALS if testbed.sizes is FULL else [])]
    }
    return [
        *_chains(megabytes, measured),
        *_all_to_all(megabytes, nodes, measured),
        *_broadcast(megabytes, nodes, measured),
    ]


def on_sixteen_nodes(testbed: Testbed) -> list[Row]:
    measured = {"sortie": _measure(testbed, "sortie", 16, "broadcast")}
    return _broadcast(testbed.sizes.value_mb, 16, measured)
