"""A real Slurm cluster that lasts for one measurement, and Slurm's record of the jobs on it."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

from .testbed import ROOT, BenchError, Finished, Testbed, Unavailable, check

SCRIPT = ROOT / "tests" / "lab" / "slurm"
LOGIN_ADDRESS = "10.77.0.254"


@dataclass(frozen=True)
class Job:
    """A Slurm job that has run. Slurm records its times in whole seconds."""

    nodes: int
    started: int
    ended: int


class Lab:
    def __init__(self, testbed: Testbed, home: Path) -> None:
        self.testbed = testbed
        self.home = home  # the working directory of the commands that run in the lab
        self.dir = home / "slurm"

    def on_login(self, *words: object) -> Finished:
        return self.testbed.run(SCRIPT, "on", self.dir, "login", "env", "-C", self.home, *words)

    def await_empty_queue(self) -> None:
        deadline = time.monotonic() + 120
        while left := self.on_login("squeue", "--noheader").stdout:
            check(time.monotonic() < deadline, f"jobs are left in the queue:\n{left}")
            time.sleep(0.05)

    def jobs_that_ran(self) -> list[Job]:
        listing = ["squeue", "--noheader", "--states=all", "--sort=i", "--format=%D %S %e %N"]
        rows = map(str.split, self.on_login("SLURM_TIME_FORMAT=%s", *listing).stdout.splitlines())
        return [Job(*map(int, row[:3])) for row in rows if row[3:]]

    def first_start(self) -> float:
        """Returns when the first job got its nodes. Only slurmctld's log has the milliseconds."""
        log = (self.dir / "log" / "slurmctld.log").read_text()
        found = re.search(r":(\d\d\.\d+)\] .*(Allocate|Started) JobId=", log)
        if not found:
            raise BenchError(f"slurmctld has logged no job's start:\n{log}")
        whole = self.jobs_that_ran()[0].started
        # The log's hours and minutes are in local time, so only its seconds are used.
        return whole + (float(found[1]) - whole) % 60


def require_lab() -> None:
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        raise Unavailable("the Slurm lab needs root on Debian")


@contextlib.contextmanager
def slurm_lab(testbed: Testbed, nodes: int, cpus: int) -> Iterator[Lab]:
    require_lab()
    lab = Lab(testbed, Path(tempfile.mkdtemp(dir=testbed.scratch)))
    try:
        testbed.run(SCRIPT, "up", lab.dir, nodes, cpus, env={"LAB_SLURM_CONF": "MinJobAge=3600"})
        yield lab
    finally:
        testbed.run(SCRIPT, "down", lab.dir)
        shutil.rmtree(lab.home)
