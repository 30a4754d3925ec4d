"""The command line of `bench/run`."""

from __future__ import annotations

import argparse
import sys
from typing import Callable

from . import (
    blocks,
    dashboard,
    launchers,
    machine,
    program,
    results,
    scale,
    server,
    start,
    storage,
    table,
    transfers,
    up_to_date,
)
from .testbed import FULL, QUICK, Testbed, Unavailable

BENCHMARKS: dict[str, Callable[[Testbed], list[table.Row]]] = {
    "start": start.start_to_exit,
    "array": server.large_array,
    "finished": server.finished_tasks,
    "results": results.streaming,
    "make": up_to_date.beside_make,
    "snakemake": up_to_date.beside_snakemake,
    "idle": server.idle,
    "idle-256": server.idle_on_256_cores,
    "workers-100": scale.few_workers,
    "workers-10000": scale.many_workers,
    "simulator": scale.simulator,
    "flat": scale.flat,
    "slow-sync": scale.slow_sync,
    "queued": storage.queued_arguments,
    "slow-disk": storage.slow_disk,
    "dashboard": dashboard.opening,
    "watched": dashboard.watched,
    "block": blocks.one_block,
    "bursts": blocks.bursty,
    "launchers": launchers.launchers,
    "transfers": transfers.on_four_nodes,
    "transfers-16": transfers.on_sixteen_nodes,
}
#: These wait for a real Slurm or install a peer, which --quick cannot shorten, so it omits them.
NEVER_QUICK = ["block", "bursts", "launchers", "snakemake", "transfers", "transfers-16"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description="Measures sortie beside its baselines, and prints a Markdown table. "
        "`bench/run peers` measures it beside other runtimes, and has its own --help.",
        epilog="It runs in the tests' pinned environment, unless $PYTHON names an interpreter with "
        "cloudpickle. Clusters keep their journals in $TMPDIR. A missed target shows in the table. "
        "The exit code is 1 only when the work was not done.",
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="only: " + ", ".join(BENCHMARKS))
    parser.add_argument("--quick", action="store_true", help="tiny sizes, and no Slurm lab")
    arguments = program.parse_arguments(parser, rounds=5)
    for name in arguments.names:
        if name not in BENCHMARKS:
            parser.error(
                f"no benchmark is called {name}; there are {', '.join(BENCHMARKS)}. "
                "For the others, see `bench/run peers --help`"
            )
    if not arguments.names:
        arguments.names = [n for n in BENCHMARKS if not (arguments.quick and n in NEVER_QUICK)]
    return arguments


def measure(name: str, testbed: Testbed, rounds: int) -> list[table.Row]:
    measured = []
    for number in range(1, rounds + 1):
        print(f"{name}: round {number} of {rounds}", file=sys.stderr)
        measured.append(BENCHMARKS[name](testbed))
    return [table.median(rows) for rows in zip(*measured)]


def main() -> None:
    arguments = parse_arguments()
    with program.open_testbed(arguments.binary, QUICK if arguments.quick else FULL) as testbed:
        setting = machine.describe(testbed)
        print(table.HEADER)
        notes = [setting]
        for name in arguments.names:
            try:
                for row in measure(name, testbed, arguments.rounds):
                    print(table.line(name, row, full_size=not arguments.quick), flush=True)
            except Unavailable as reason:
                notes.append(f"- **Skipped `{name}`**: {reason}.")
        print("", *notes, sep="\n")
        print(f"- Rounds: {arguments.rounds}, sortie and its baseline in turns; medians are shown.")
        print("- The ratio is sortie's figure over the baseline's. A MB is a million bytes.")


if __name__ == "__main__":
    program.run(main)
