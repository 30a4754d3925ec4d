"""Clusters whose directories are on disks that can be made to fail."""

import os

import pytest
from disks import SmallDisk

from harness import Cluster


@pytest.fixture
def small_disk(tmp_path):
    if os.geteuid() != 0:
        pytest.skip("mounting a small disk needs root")
    disk = SmallDisk(tmp_path / "small")
    yield disk
    disk.unmount()


@pytest.fixture
def on_small_disk(small_disk, tmp_path, monkeypatch):
    """Like `cluster`. The test runs in tmp_path, which is on a sound disk."""
    monkeypatch.chdir(tmp_path)
    cluster = Cluster(small_disk.path / "cluster")
    yield cluster
    small_disk.make_room()
    cluster.close()
