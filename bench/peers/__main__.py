"""The command line of `bench/run peers`."""

from __future__ import annotations

import argparse
import re

from .. import machine, program
from ..testbed import FULL, BenchError, Testbed
from . import install, publish, report, sandbox
from .comparison import Comparison, Results
from .runtimes import PEERS
from .workloads import WORKLOADS

QUICK_SCALE, QUICK_TASK_SCALE = 0.01, 0.02


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/run peers",
        description="Measures sortie beside other runtimes, which it installs into .tools/peers. "
        "With no NAME, --quick or --scale, it also writes the tables and the chart in docs/.",
        epilog=f"Runtimes: {', '.join(PEERS)}. Workloads: {', '.join(WORKLOADS)}. A missed target "
        "or a peer's failure shows in the tables. The exit code is 1 only when sortie failed.",
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these runtimes or workloads")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, and nothing to install")
    parser.add_argument("--scale", type=float, metavar="X", help="multiply the numbers of tasks")
    parser.add_argument(
        "--deadline",
        type=float,
        default=120,
        metavar="SECONDS",
        help="the longest wait for one figure",
    )
    arguments = program.parse_arguments(parser, rounds=3)
    for name in arguments.names:
        if name not in PEERS and name not in WORKLOADS:
            there_are = ", ".join([*PEERS, *WORKLOADS])
            parser.error(f"no runtime or workload is called {name}; there are {there_are}")
    if arguments.scale is None:
        arguments.scale = QUICK_SCALE if arguments.quick else 1
    if not (0 < arguments.scale < 1e6 and 0 < arguments.deadline < 1e6):
        parser.error("--scale and --deadline must be above 0, and below a million")
    return arguments


def describe(testbed: Testbed, results: Results, rounds: int) -> str:
    versions = [version for peer in results.peers for version in install.versions(peer)]
    for mpi, title in [("mpich", "MPICH"), ("openmpi", "Open MPI")]:
        if not install.missing_mpi(mpi):
            output = testbed.run(f"mpiexec.{mpi}", "--version").stdout
            versions += [f"{title} {number}" for number in re.findall(r"\d+\.[\d.]+", output)[:1]]
    lines = [machine.describe(testbed, versions), f"- Rounds: {rounds}. Each figure is the median."]
    return "\n".join(lines)


def main() -> None:
    arguments = parse_arguments()
    peers = [peer for peer in PEERS.values() if peer.name in arguments.names] or [
        peer for peer in PEERS.values() if not (arguments.quick and (peer.pypi or peer.debian))
    ]
    workloads = [workload for workload in WORKLOADS.values() if workload.name in arguments.names]
    results = Results(peers, workloads or list(WORKLOADS.values()))
    if not any(workload.kind in peer.drivers for peer in peers for workload in results.workloads):
        raise BenchError("none of these runtimes does any of these workloads; name others")
    full_size = arguments.scale == 1 and not arguments.quick
    publishing = full_size and not arguments.names
    with program.open_testbed(arguments.binary, FULL) as testbed:
        sandbox.require(testbed)
        if publishing:
            publish.chart_python()  # install matplotlib now, so that a failure wastes no run
        task_scale = QUICK_TASK_SCALE if arguments.quick else 1
        comparison = Comparison(testbed, results, arguments.scale, task_scale, arguments.deadline)
        setting = describe(testbed, results, arguments.rounds)
        for number in range(1, arguments.rounds + 1):
            comparison.run_round(number)
        tables = f"{report.markdown(results)}\n\n## Hardware and versions\n\n{setting}"
        print(tables, report.targets(results, full_size), sep="\n\n")
        if publishing:
            publish.draw_chart(testbed, results, publish.CHART)
            publish.write_page(publish.PAGE, tables)


if __name__ == "__main__":
    program.run(main)
