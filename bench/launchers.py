"""What each way of starting ranks costs, in an allocation of two nodes on the Slurm lab."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from pathlib import Path

from .lab import Lab, slurm_lab
from .table import Baseline, Row
from .testbed import ROOT, Finished, Testbed, check

STARTS = 20
CPUS = 4
#: Waiting ranks keep their core busy, so two real cores can run only a few ranks.
EXAMPLE = ["--max-ranks", "4", "--seconds", "0.2"]


@dataclass(frozen=True)
class Launcher:
    kind: str  # the value of --mpi
    mpi: str  # the suffix of its compiler, as in mpicc.mpich
    library: str
    plain: str  # the command that starts the same ranks without sortie


LAUNCHERS = [
    Launcher("pmi", "mpich", "libmpich.so.12", "mpiexec.mpich -ppn 1"),
    Launcher(
        "openmpi", "openmpi", "libmpi.so.40", "mpirun.openmpi --allow-run-as-root --map-by node"
    ),
    Launcher("srun", "mpich", "libmpich.so.12", "srun --mpi=pmi2"),
]


def _allocated(lab: Lab, launcher: Launcher, *command: object) -> Finished:
    # The wheel of mpi4py asks for MPICH by a name that Debian does not give it.
    libraries = [f"LD_LIBRARY_PATH={lab.home}", f"MPI4PY_LIBMPI={launcher.library}"]
    return lab.on_login(*libraries, "UCX_MEM_EVENTS=n", "salloc", "-N2", f"-c{CPUS}", *command)


def _start_up(testbed: Testbed, lab: Lab, launcher: Launcher) -> Row:
    program = lab.home / launcher.mpi
    testbed.run(f"mpicc.{launcher.mpi}", "-o", program, ROOT / "tests/programs/ranks.c")

    def milliseconds(text: str) -> float:
        """Times from the first program's end to the last one's, to omit the workers' start."""
        stamped = f"{text} | while read -r line; do echo $EPOCHREALTIME $line; done"
        output = _allocated(lab, launcher, "bash", "-c", stamped).stdout.splitlines()
        ends = [float(line.split()[0]) for line in output if line.endswith(" 2 ranks sum to 1")]
        check(len(ends) == STARTS + 1, f"`{text}` printed {output}")
        return 1000 * (ends[-1] - ends[0]) / STARTS

    flags = f"--array 0-{STARTS} --max-running 1 --nodes 2 --mpi {launcher.kind}"
    ours, theirs = testbed.in_turns(
        lambda: milliseconds(f"{testbed.binary} run {flags} {program}"),
        lambda: milliseconds(f"for _ in {{0..{STARTS}}}; do {launcher.plain} -n 2 {program}; done"),
    )
    work = f"An empty MPI program on two nodes, start to end, by `--mpi {launcher.kind}`"
    return Row(work, ours, "ms", None, True, Baseline(f"`{launcher.plain.split()[0]}`", theirs))


def _example(lab: Lab, launcher: Launcher) -> Row:
    example = [sys.executable, ROOT / "examples/mpi_calls.py", *EXAMPLE, "--mpi", launcher.kind]
    total = _allocated(lab, launcher, *example).stdout.splitlines()[-1]
    check(total.startswith("32 of 32 calls done"), f"the example ended with: {total}")
    work = f"`examples/mpi_calls.py {' '.join(EXAMPLE)} --mpi {launcher.kind}`"
    return Row(work, float(total.split()[-2]), "s", None, True)


def launchers(testbed: Testbed) -> list[Row]:
    with slurm_lab(testbed, 2, CPUS) as lab:
        (lab.home / "libmpi.so.12").symlink_to(next(Path("/usr/lib").glob("*/libmpich.so.12")))
        start_ups = [_start_up(testbed, lab, launcher) for launcher in LAUNCHERS]
        return start_ups + [_example(lab, launcher) for launcher in LAUNCHERS]
