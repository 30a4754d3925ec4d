"""HyperQueue's wheel has no `hq` program, so its server and worker run as threads of a Python."""

from __future__ import annotations

import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from hyperqueue import Client, Job, hyperqueue

from . import Driver

POLL_SECONDS = 0.01
# This does what `LocalCluster` does, with fewer imports, because the worker forks for each task.
_CLUSTER = """
import sys, time
library, directory, cores = sys.argv[1:]
sys.path.insert(0, library)
import hyperqueue
cluster = hyperqueue.cluster_start(directory)
cluster.add_worker(int(cores))
print("ready", flush=True)
time.sleep(1e6)
"""


class _Unfinished(Exception):
    pass


class HyperQueue(Driver):
    def __init__(self, slots: int) -> None:
        library = Path(hyperqueue.__file__).parent
        directory = Path("hyperqueue").absolute()
        directory.mkdir()
        command = [
            sys.executable,
            "-I",
            "-S",
            "-c",
            _CLUSTER,
            str(library),
            str(directory),
            str(slots),
        ]
        self.cluster = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        if "ready\n" not in (self.cluster.stdout or []):
            raise RuntimeError("the server or its worker did not start")
        self.client = Client(directory)

    def commands(self, program: str, count: int) -> None:
        job = Job()
        for number in range(count):
            job.program([program, str(number)], stdout=None, stderr=None)
        number = self.client.submit(job).id

        def look_once(jobs: dict[int, dict[str, Any]]) -> None:
            if not jobs[number]["completed"]:
                raise _Unfinished  # left to itself, the client would now sleep for a second
            if jobs[number]["finished"] != count:
                raise RuntimeError(f"a command failed: {jobs}")

        while True:
            try:
                self.client.connection.wait_for_jobs([number], look_once)
                return
            except _Unfinished:
                time.sleep(POLL_SECONDS)

    def await_slots(self, slots: int) -> None:
        """Does nothing, because the worker had joined before the cluster printed "ready"."""


start = HyperQueue
