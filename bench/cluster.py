"""A standing cluster that lasts for one round."""

from __future__ import annotations

import contextlib
import json
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any, Callable, Iterator

from .rig import CORES, Finished, Rig, check


def wait_until(condition: Callable[[], bool], complaint: str, pause: float = 0.005) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        check(time.monotonic() < deadline, complaint)
        time.sleep(pause)


class Cluster:
    def __init__(self, rig: Rig, directory: str) -> None:
        self.rig = rig
        self.dir = directory

    def sortie(self, command: str, *words: object, env: dict[str, str] | None = None) -> Finished:
        return self.rig.sortie(command, "--dir", self.dir, *words, env=env)

    def ask(self, command: str, *words: object) -> Any:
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
    rig: Rig, cpus: int = CORES, env: dict[str, str] | None = None, within: Path | None = None
) -> Iterator[Cluster]:
    cluster = Cluster(rig, tempfile.mkdtemp(dir=within or rig.scratch))
    try:
        size = ["--local-cpus", cpus] if cpus else ["--local-workers", 0]
        cluster.sortie("up", *size, "--interface", "lo", env=env)
        yield cluster
    finally:
        cluster.sortie("down")
        shutil.rmtree(cluster.dir)
