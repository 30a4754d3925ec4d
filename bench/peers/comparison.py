"""Runs the workloads on the peers in turns, and collects the figures."""

from __future__ import annotations

import contextlib
import math
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Iterator, Sequence

from ..testbed import CORES, ROOT, BenchError, Testbed
from . import install
from .runtimes import Peer
from .sandbox import Failed, Sandbox, sandbox
from .workloads import Workload

_LIBRARIES = {"mpich": "libmpich.so.12", "openmpi": "libmpi.so.40"}


class Results:
    """The figures of each round, or the reason why there are none, by peer and workload name."""

    def __init__(self, peers: Sequence[Peer], workloads: Sequence[Workload]) -> None:
        self.peers = peers
        self.workloads = workloads
        self.rounds: dict[tuple[str, str], list[float]] = defaultdict(list)
        self.causes: dict[tuple[str, str], str] = {}
        self.sizes: dict[tuple[str, str], int] = {}

    def figure(self, peer: str, workload: str) -> float | None:
        rounds = self.rounds.get((peer, workload))
        return statistics.median(rounds) if rounds else None


class Comparison:
    """Installs the peers, and then adds a round of figures to `results` at each `run_round`."""

    def __init__(
        self, testbed: Testbed, results: Results, scale: float, task_scale: float, timeout: float
    ):
        self.testbed = testbed
        self.results = results
        self.task_scale = task_scale
        self.timeout = timeout
        for peer in results.peers:
            supported = [
                workload for workload in results.workloads if workload.kind in peer.drivers
            ]
            missing = install.install(peer) if supported else ""
            for workload in results.workloads:
                key = peer.name, workload.name
                results.sizes[key] = math.ceil(scale * peer.size(workload))
                if workload not in supported:
                    results.causes[key] = peer.skip_reason(workload)
                elif cause := missing or install.missing_mpi(workload.mpi or peer.mpi):
                    results.causes[key] = cause

    def run_round(self, number: int) -> None:
        trials = defaultdict(list)
        for workload in self.results.workloads:
            trials[workload.trial or workload.name].append(workload)
        for workloads in trials.values():
            # A later peer finds warm caches, so the order is reversed in every other round.
            for peer in self.results.peers[:: 1 if number % 2 else -1]:
                # A failed workload is not tried again, as each try could take the whole timeout.
                left = [w for w in workloads if (peer.name, w.name) not in self.results.causes]
                while left:
                    try:
                        self._measure(peer, left, number)
                    except Failed as failure:
                        self._record_failure(peer, left.pop(0), failure)

    def _measure(self, peer: Peer, left: list[Workload], number: int) -> None:
        """Measures the workloads in `left`, and removes each from the list when it has a figure."""
        sizes = [self.results.sizes[peer.name, workload.name] for workload in left]
        if left[0].name == "start":
            starts = []
            for _ in range(sizes[0]):
                with self._trial(peer, left[0], "first_result") as trial:
                    starts.append(trial.next_figure(self.timeout))
            self._record_figure(peer, left.pop(0), statistics.median(starts), number)
            return
        requests = [f"{workload.measure}={size}" for workload, size in zip(left, sizes)]
        with self._trial(peer, left[0], "trial", self.task_scale, *requests) as trial:
            while left:
                figure = trial.next_figure(self.timeout)
                self._record_figure(peer, left.pop(0), figure, number)

    def _record_figure(self, peer: Peer, workload: Workload, figure: float, number: int) -> None:
        self.results.rounds[peer.name, workload.name].append(figure)
        output = f"{peer.name}, {workload.name}: {figure:,.3f} {workload.unit}"
        print(f"round {number}: {output}", file=sys.stderr)

    def _record_failure(self, peer: Peer, workload: Workload, failure: Failed) -> None:
        output = f"{peer.name}, {workload.name}: {failure}\n{failure.output}"
        if peer.ours:
            raise BenchError(output)
        print(output, file=sys.stderr)
        self.results.causes[peer.name, workload.name] = str(failure)

    @contextlib.contextmanager
    def _trial(
        self, peer: Peer, workload: Workload, program: str, *words: object
    ) -> Iterator[Sandbox]:
        python = install.python(peer)
        launcher = [word.format(python=python) for word in peer.launcher] or [str(python)]
        command = [*launcher, "-m", f"bench.peers.{program}", peer.drivers[workload.kind], CORES]
        # A launcher starts the runtime before the program's first line, so its time counts too.
        start_clock = "\nexport BENCH_LAUNCHED=$(date +%s.%N)" if peer.launcher else ""
        with tempfile.TemporaryDirectory(dir=self.testbed.scratch) as directory:
            env = {
                **self.testbed.environment,
                **_mpi_environment(workload.mpi or peer.mpi, Path(directory)),
                "HOME": directory,
                "TMPDIR": directory,
                "PATH": f"{install.programs(peer)}:{self.testbed.environment['PATH']}",
                "PYTHONPATH": f"{ROOT}:{ROOT / 'python'}",
                "OMP_NUM_THREADS": "1",  # as in sortie's tasks; NumPy then starts no threads
            }
            # The installed peers have compiled bytecode, so sortie's package must have it too.
            env.pop("PYTHONDONTWRITEBYTECODE", None)
            with sandbox(
                [*command, *words], peer.setup + start_clock, Path(directory), env
            ) as trial:
                yield trial


def _mpi_environment(mpi: str, directory: Path) -> dict[str, str]:
    if not mpi:
        return {}
    # The wheel of mpi4py asks for MPICH by a name that Debian does not give it.
    for library in Path("/usr/lib").glob(f"*/{_LIBRARIES['mpich']}"):
        (directory / "libmpi.so.12").symlink_to(library)
    return {
        "BENCH_MPI": mpi,
        "MPI4PY_LIBMPI": _LIBRARIES[mpi],
        "LD_LIBRARY_PATH": str(directory),
        "UCX_MEM_EVENTS": "n",  # UCX's hooks fail when Python loads the library late
        "OMPI_ALLOW_RUN_AS_ROOT": "1",  # everyone is root in the sandbox
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",  # allows two ranks on one physical core
    }
