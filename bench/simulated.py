"""Builds and starts the Go programs that simulate a large machine."""

from __future__ import annotations

import contextlib
import os
import subprocess
from pathlib import Path
from typing import Iterator

from .cluster import Cluster, wait_until
from .testbed import ROOT, Testbed, check

WORKER_CPUS = 16


def build_program(testbed: Testbed, name: str) -> Path:
    program = testbed.scratch / name
    if not program.exists():
        build = ["go", "build", "-trimpath", "-o", str(program), f"./bench/{name}"]
        subprocess.run(build, cwd=ROOT, env={**os.environ, "CGO_ENABLED": "0"}, check=True)
    return program


@contextlib.contextmanager
def simulated_workers(cluster: Cluster, workers: int, *flags: object) -> Iterator[None]:
    """Adds workers that connect for real but start no processes. Stops the cluster at the end."""
    words = ["--dir", cluster.dir, "--workers", workers, "--cpus", WORKER_CPUS, *flags]
    # Real workers would not compete for the server's cores, so these get the lowest priority.
    with subprocess.Popen(
        ["nice", "-19", build_program(cluster.testbed, "crowd"), *map(str, words)]
    ) as process:

        def all_joined() -> bool:
            check(process.poll() is None, "the simulated workers have gone")
            return len(cluster.ask("workers")) == workers

        try:
            wait_until(all_joined, f"{workers} workers did not join", pause=workers / 5000)
            yield
            cluster.sortie("down")
        finally:
            process.kill()
