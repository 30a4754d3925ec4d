"""Slurm's blocks do not run on when the cluster's directory takes no byte."""

import json
import subprocess
from pathlib import Path

import pytest

from harness import Cluster, Lab, gated, lines, wait_until


@pytest.fixture
def lab(may_have_labs, faulty_disk, tmp_path):
    """A lab of its own, as hosts see only the disks that were mounted before they started."""
    started = Lab(tmp_path / "lab")
    started.do("up", 2)
    yield started
    started.do("down")


@pytest.fixture
def cluster(lab, faulty_disk, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    standing = Cluster(faulty_disk.path / "cluster", lab.on("login"))
    yield standing
    standing.close()


def test_blocks_are_released_when_idle_and_by_down_over_the_quota(lab, cluster, faulty_disk):
    def queue():
        command = [*lab.on("login"), "squeue", "--noheader", "--states=PENDING,RUNNING", "-o%P"]
        return sorted(subprocess.check_output(command, text=True).split())

    usual = {"provider": "slurm", "walltime": "5m", "poll": "1s", "idle": "1s", "max_blocks": 1}
    pools = {name: {**usual, "partition": name} for name in ("main", "debug")}
    Path("site.yaml").write_text(json.dumps({"pools": pools}))
    cluster("up", "--site", "site.yaml")
    cluster.submit("--pool", "main", "--shell", "echo >> starts; sleep 600")
    cluster.submit("--pool", "debug", *gated(after="echo done"))
    wait_until(lambda: len(lines(Path("starts"))) == 2)
    assert queue() == ["debug", "main"]

    faulty_disk.exceed_quota()
    Path("gate").touch()
    wait_until(lambda: queue() == ["main"])
    said = cluster("status", code=1)
    assert "is full" in said.stdout + said.stderr
    cluster("down")
    assert queue() == []
