"""A standing cluster that lasts for one round."""

from __future__ import annotations

import contextlib
import json
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any, Callable, Iterator

from .testbed import CORES, Finished, Testbed, check


def wait_until(condition: Callable[[], bool], message: str, pause: float = 0.005) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        check(time.monotonic() < deadline, message)
        time.sleep(pause)


class Cluster:
    def __init__(self, testbed: Testbed, directory: str) -> None:
        self.testbed = testbed
        self.dir = directory

    def sortie(self, command: str, *words: object, env: dict[str, str] | None = None) -> Finished:
        return self.testbed.sortie(command, "--dir", self.dir, *words, env=env)

    def ask(self, command: str, *words: object) -> Any:
        """Runs a sortie command with --json, and returns the parsed answer."""
        return json.loads(self.sortie(command, *words, "--json").stdout)

    def server_pid(self) -> int:
        return int(self.ask("status")["server"]["pid"])

    def only_job(self) -> int:
        jobs = self.ask("status")["jobs"]
        check(len(jobs) == 1, f"the cluster should have one job: {jobs}")
        return int(jobs[0]["id"])

    def check_done(self, job: object, count: int) -> None:
        counts = self.ask("status", job)["counts"]
        check(counts["done"] == count, f"job {job} should have {count} tasks done: {counts}")


@contextlib.contextmanager
def standing_cluster(
    testbed: Testbed,
    cpus: int = CORES,
    env: dict[str, str] | None = None,
    within: Path | None = None,
) -> Iterator[Cluster]:
    cluster = Cluster(testbed, tempfile.mkdtemp(dir=within or testbed.scratch))
    try:
        size = ["--local-cpus", cpus] if cpus else ["--local-workers", 0]
        cluster.sortie("up", *size, "--interface", "lo", env=env)
        yield cluster
    finally:
        cluster.sortie("down")
        shutil.rmtree(cluster.dir)
