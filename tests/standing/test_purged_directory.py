"""Sites delete old files. What is gone is said to be gone, and nothing runs on unseen."""

import json
import shutil
from pathlib import Path

import pytest

from harness import alive, gated, lines, processes_with, wait_until


def finish(cluster, name):
    """Jobs with names of one length print entries of one size, which could pass for each other."""
    cluster("wait", cluster.submit("--name", name, "--array", "1-2", "--", "echo", name))


def assert_gone(cluster, *what):
    done = cluster("logs", *what, code=1)
    assert done.stdout == ""
    assert "gone" in done.stderr


@pytest.mark.parametrize("server", ["down", "up"])
def test_logs_says_that_purged_output_is_gone(cluster, server):
    cluster("up", "--local-cpus", 1)
    finish(cluster, "old")
    if server == "down":
        cluster("down")
    for path in (cluster.dir / "output").iterdir():
        path.unlink()
    if server == "down":
        cluster("up")
        assert_gone(cluster, "old")

    finish(cluster, "new")
    cluster("down")
    cluster("up")
    finish(cluster, "end")
    assert_gone(cluster, "old")
    assert_gone(cluster, "old", 2)
    assert cluster("logs", "new").stdout == "new\nnew\n"
    assert cluster("logs", "end").stdout == "end\nend\n"


def test_a_deleted_directory_stops_its_tasks_and_blocks(cluster):
    """One task each runs on a local worker, on one that was started by hand, and in a block."""
    Path("site.yaml").write_text(json.dumps({"pools": {"p": {"provider": "local", "cpus": 1}}}))
    cluster("up", "--site", "site.yaml", "--local-workers", 1, "--local-cpus", 1)
    wait_until(lambda: cluster.json("workers"))
    cluster.add_worker("--cpus", 1)
    cluster.submit("--array", "1-3", *gated())
    wait_until(lambda: len(lines(Path("starts"))) == 3)
    pids = [int(line.split()[-1]) for line in lines(Path("starts"))]
    pids += [cluster.server_pid(), *(worker["pid"] for worker in cluster.json("workers"))]

    wait_until(lambda: shutil.rmtree(cluster.dir, ignore_errors=True) or not cluster.dir.exists())
    wait_until(lambda: not any(map(alive, pids)) and not processes_with(str(cluster.dir)))
    assert not cluster.dir.exists()


def test_a_failed_renewal_of_the_claim_is_logged(faulty_disk, on_faulty_disk):
    cluster = on_faulty_disk
    cluster("up", "--local-cpus", 1)
    faulty_disk.fail_at_random(1, failures=1, operations=["utimens"], errors=["EIO"])
    log = cluster.dir / "server.log"
    wait_until(lambda: any("claim" in line and "input/output error" in line for line in lines(log)))
    assert cluster("run", "echo", "still up").stdout == "still up\n"


def test_a_purged_claim_is_made_again(cluster):
    cluster("up", "--local-cpus", 1)
    server = cluster.server_pid()
    shutil.rmtree(cluster.dir / "epochs")
    assert cluster("run", "echo", "on").stdout == "on\n"
    assert (cluster.server_pid(), len(list((cluster.dir / "epochs").iterdir()))) == (server, 1)
