"""While the cluster's directory hangs, `status` says so and the work goes on."""

import json
import os
import signal
import time
from pathlib import Path

import pytest
from disks import assert_same, seq

import sortie
from harness import alive, gated, lines, wait_until

#: Longer than the 30 s for which a worker may be silent. Set the variable for a longer trial.
SECONDS = int(os.environ.get("TESTS_HANG_SECONDS", "36"))


def status(cluster, *flags):
    """Fails if no answer comes, where waiting for a killed command would hang on the disk."""
    command = cluster.start("status", *flags)
    wait_until(lambda: command.poll() is not None, 20)
    stdout, stderr = command.communicate()
    cluster.started.remove(command)
    assert command.returncode == 0, stderr
    return stdout + ("" if flags else stderr)


def stalled(cluster):
    return json.loads(status(cluster, "--json")).get("storage", {}).get("state") == "stalled"


@pytest.mark.timeout(SECONDS + 150)
def test_a_hung_directory_is_named_and_costs_no_worker_and_no_task(faulty_disk, on_faulty_disk):
    def make():
        Path("call").touch(exist_ok=False)
        while not os.path.exists("gate"):
            time.sleep(0.02)
        return bytes(range(256)) * 10_000

    cluster = on_faulty_disk
    cluster("up", "--local-cpus", 2)
    cluster.add_worker("--cpus", 3)
    server, workers = cluster.server_pid(), cluster.json("workers")
    cluster.submit("--name", "long", "--shell", "echo >> long; until [ -e end ]; do sleep 1; done")
    with sortie.Executor(name="call", dir=cluster.dir) as pool:
        pool.submit(make)
        pool.detach()
    wait_until(lambda: Path("long").exists() and Path("call").exists())
    printing = gated(after="seq {index} 1000000; echo >> ends")
    cluster.submit("--name", "printing", "--array", "1-6", *printing)
    wait_until(lambda: len(lines(Path("starts"))) == 3)

    faulty_disk.hang(seconds=SECONDS + 100)
    release = time.monotonic() + SECONDS
    Path("gate").touch()
    wait_until(lambda: len(lines(Path("ends"))) >= 3, 30)
    wait_until(lambda: stalled(cluster), 30)
    while time.monotonic() < release:
        assert "has not answered" in status(cluster)
        assert all(alive(worker["pid"]) for worker in workers)
        time.sleep(min(5, max(0, release - time.monotonic())))
    faulty_disk.release()

    Path("end").touch()
    for job in "printing", "long":
        cluster("wait", job)
        assert {task["attempts"] for task in cluster.json("tasks", job)} == {1}
    assert (len(lines(Path("starts"))), len(lines(Path("long")))) == (6, 1)
    assert_same(cluster("logs", "printing").stdout, "".join(seq(n, 10**6) for n in range(1, 7)))
    assert_same(sortie.collect("call", cluster.dir)[0].result(60), bytes(range(256)) * 10_000)
    identities = [(worker["id"], worker["pid"]) for worker in workers]
    assert [(worker["id"], worker["pid"]) for worker in cluster.json("workers")] == identities
    wait_until(lambda: not stalled(cluster))
    assert cluster.server_pid() == server


def test_ctrl_c_ends_a_run_and_down_a_block_while_the_directory_hangs(faulty_disk, on_faulty_disk):
    cluster = on_faulty_disk
    Path("site.yaml").write_text("pools: {p: {provider: local, cpus: 1, poll: 1s}}")
    cluster("up", "--site", "site.yaml")
    cluster.submit(*gated())
    wait_until(lambda: lines(Path("starts")))
    task = int(lines(Path("starts"))[0].split()[-1])

    faulty_disk.hang(seconds=150)
    wait_until(lambda: stalled(cluster), 30)
    run = cluster.start("run", "true")
    assert "has not answered" in run.stderr.readline()
    run.send_signal(signal.SIGINT)
    wait_until(lambda: run.poll() is not None, 20)
    down = cluster.start("down")
    wait_until(lambda: down.poll() is not None, 90)
    assert down.returncode == 0, down.stderr.read()
    assert not alive(task)
    faulty_disk.release()
