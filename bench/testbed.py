"""Runs and times programs, isolated from the user's own clusters and allocations."""

from __future__ import annotations

import os
import shlex
import site
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

ROOT = Path(__file__).resolve().parent.parent
CORES = 2
#: Seconds after which a program counts as hung. The longest benchmark takes far less.
TIMEOUT = 1200


@dataclass(frozen=True)
class Sizes:
    """How much work the benchmarks do."""

    commands: int
    starts: int
    array: int
    finished: int
    idle_seconds: float
    workers: int
    many_workers: int
    classes: int
    queued: int
    busy_seconds: int
    up_to_date: int
    value_mb: int


FULL = Sizes(
    commands=5_000,
    starts=20,
    array=10_000_000,
    finished=1_000_000,
    idle_seconds=10,
    workers=1_000,
    many_workers=10_000,
    classes=1_000,
    queued=200_000,
    busy_seconds=30,
    up_to_date=100_000,
    value_mb=32,
)
QUICK = Sizes(
    commands=50,
    starts=2,
    array=1_000,
    finished=200,
    idle_seconds=0.2,
    workers=70,
    many_workers=20,
    classes=10,
    queued=100,
    busy_seconds=1,
    up_to_date=20,
    value_mb=2,
)


class BenchError(Exception):
    """The work was not done, so its figure would mean nothing."""


class Unavailable(Exception):
    """A benchmark cannot run on this machine."""


def check(condition: bool, message: str) -> None:
    if not condition:
        raise BenchError(message)


@dataclass(frozen=True)
class Finished:
    seconds: float
    stdout: str


class Testbed:
    """The sortie binary under test, with a scratch folder and a clean environment to run it in."""

    def __init__(self, binary: Path, scratch: Path, sizes: Sizes) -> None:
        self.binary = binary
        self.scratch = scratch
        self.sizes = sizes
        self._sortie_first = False
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("SORTIE_", "SLURM_", "PBS_"))
        }
        self.environment.update(
            HOME=str(scratch),  # keeps `run` away from the user's cluster in ~/.sortie
            PYTHONUSERBASE=site.getuserbase(),
            SORTIE_BINARY=str(binary),
        )

    def run(self, *words: object, env: dict[str, str] | None = None) -> Finished:
        """Runs a program, which must succeed."""
        command = [str(word) for word in words]
        began = time.perf_counter()
        with subprocess.Popen(
            command,
            cwd=self.scratch,
            env={**self.environment, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            # Popen's own timeout waits by polling, which would add to the shortest timings.
            watchdog = threading.Timer(TIMEOUT, process.kill)
            watchdog.daemon = True
            watchdog.start()
            try:
                stdout, stderr = process.communicate()
                seconds = time.perf_counter() - began
            finally:
                watchdog.cancel()
                process.kill()
        code = process.returncode
        check(code == 0, f"`{shlex.join(command)}` exited with {code}:\n{stderr}")
        return Finished(seconds, stdout)

    def sortie(self, *words: object, env: dict[str, str] | None = None) -> Finished:
        return self.run(self.binary, *words, env=env)

    def in_turns(
        self, sortie: Callable[[], float], baseline: Callable[[], float]
    ) -> tuple[float, float]:
        """Measures sortie and the baseline. They take turns to go first, as caches warm up."""
        self._sortie_first = not self._sortie_first
        if self._sortie_first:
            return sortie(), baseline()
        theirs = baseline()
        return sortie(), theirs
