"""Disks that fill up, and what tests ask of a cluster on one."""

import contextlib
import errno
import itertools
import json
import os
import shutil
import subprocess

from harness import wait_until

MB = 1 << 20


class SmallDisk:
    """A tmpfs, on which another user's files may take what is left."""

    SIZE = 64 * MB

    def __init__(self, path):
        self.path, self._filler = path, path / "filler"
        path.mkdir()
        limits = f"size={self.SIZE},nr_inodes=500"
        subprocess.run(["mount", "-t", "tmpfs", "-o", limits, "tmpfs", path], check=True)

    def fill(self):
        self._filler.mkdir(exist_ok=True)
        with _until_full(), open(self._filler / "bytes", "ab", buffering=0) as file:
            while True:
                file.write(bytes(MB))

    def use_up_inodes(self):
        self._filler.mkdir()
        with _until_full():
            for number in itertools.count():
                (self._filler / str(number)).touch()

    def make_room(self):
        shutil.rmtree(self._filler, ignore_errors=True)

    def used(self):
        """Unlike a sum of sizes, this counts files that are removed but still open."""
        return shutil.disk_usage(self.path).used

    def unmount(self):
        subprocess.run(["umount", "--lazy", self.path], check=True)


@contextlib.contextmanager
def _until_full():
    try:
        yield
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise


def ask(cluster, *args):
    """Like Cluster.json, but for any exit code, as `status` fails on a full disk."""
    done = cluster(*args, "--json", code=None)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def storage_state(cluster):
    return ask(cluster, "status").get("storage", {}).get("state")


def await_full(cluster):
    wait_until(lambda: storage_state(cluster) == "full")


def job_states(cluster):
    return {job["name"]: job["state"] for job in ask(cluster, "status")["jobs"]}


def drafts(cluster):
    """The hidden files in the directory. One that is being written has such a name."""
    return [name for _, _, names in os.walk(cluster.dir) for name in names if name[0] == "."]


def seq(first, last):
    """What the command of that name prints."""
    return subprocess.check_output(["seq", str(first), str(last)], text=True)


def assert_same(got, expected):
    """Pytest would take minutes to show how two long texts differ."""
    if got != expected:
        differing = (n for n, (a, b) in enumerate(zip(got, expected)) if a != b)
        place = next(differing, min(len(got), len(expected)))
        raise AssertionError(
            f"got {len(got)} bytes for {len(expected)}; at byte {place}, "
            f"{got[place : place + 40]!r} for {expected[place : place + 40]!r}"
        )
