"""A worker goes on while a task's folder, or the cluster's directory, hangs."""

import json
import os
import shutil
import signal
import sys

import pytest

import sortie
from harness import alive, gated, lines, wait_until


def others_run(cluster):
    """Enough tasks that the worker collects garbage, which a thread in vfork would hold up."""
    padding = "PADDING=" + "x" * 50_000
    cluster("run", "--env", padding, "--array", "1-300", "--", "true", timeout=60)


def reason(cluster, job):
    return cluster.json("tasks", job)[0]["history"][-1]["reason"]


def notices(cluster):
    return " ".join(cluster.json("status")["notices"])


def test_tasks_that_hang_in_any_way_end_and_hold_up_no_other(faulty_disk, cluster, tmp_path):
    disk = faulty_disk.path
    cluster("up", "--local-cpus", 12)
    (worker,) = cluster.json("workers")
    shutil.copy(shutil.which("true"), disk / "program")
    (disk / "input").write_text("text")
    with (disk / "input").open() as file:
        reader = cluster.start("run", "--name", "reader", *gated(after="cat"), stdin=file)
    running = [
        cluster.submit("--stdout", disk / "direct", *gated(after="echo text")),
        cluster.submit("--stdout", disk / "relayed", "--max-output", "1M", *gated(after="echo a")),
        cluster.submit("--creates", disk / "made", *gated(before=f"touch {disk}/made")),
        "reader",
    ]
    later = ["--time", "1s", "--after", cluster.submit(*gated())]
    starting = [
        cluster.submit(*later, "--cwd", disk, "--", "true"),
        cluster.submit(*later, "--stdout", disk / "late", "--", "true"),
        cluster.submit(*later, "--creates", disk / "later", "--", "true"),
        cluster.submit(*later, "--", disk / "program"),
    ]
    wait_until(lambda: len(lines(tmp_path / "starts")) == len(running) + 1)
    faulty_disk.hang(closes=True)
    (tmp_path / "gate").touch()
    others_run(cluster)
    for job in running:
        cluster("cancel", job)
    for job in running:
        cluster.await_count(job, "canceled", 1)
    for job in starting:
        cluster.await_count(job, "failed", 1)
        assert "time limit" in reason(cluster, job)
        assert "hung mount" in reason(cluster, job)
    others_run(cluster)
    assert [w["id"] for w in cluster.json("workers")] == [worker["id"]]
    faulty_disk.release()
    reader.communicate(timeout=30)
    wait_until(lambda: not notices(cluster))


@pytest.mark.parametrize("what", ["directory", "program"])
def test_a_start_that_hangs_after_others_have_worked_is_canceled(
    faulty_disk, cluster, tmp_path, what
):
    disk = faulty_disk.path
    cluster("up", "--local-cpus", 2)
    program = shutil.copy("/bin/sh", disk if what == "program" else tmp_path)
    cwd = disk if what == "directory" else tmp_path
    text = f"cd {tmp_path}; " + gated()[1]
    flags = ["--array", "1-2", "--max-running", 1, "--cwd", cwd]
    job = cluster.submit(*flags, "--", program, "-c", text)
    wait_until(lambda: lines(tmp_path / "starts"))
    faulty_disk.hang(closes=True)
    (tmp_path / "gate").touch()
    wait_until(faulty_disk.held)
    others_run(cluster)
    cluster("cancel", job)
    wait_until(lambda: cluster.counts(job)["running"] == 0)
    assert f"({program}"[:50] in notices(cluster)
    faulty_disk.release()
    wait_until(lambda: not notices(cluster))
    assert len(lines(tmp_path / "starts")) == 1


def test_a_process_that_cannot_be_killed_keeps_its_core_and_is_named(faulty_disk, cluster):
    cluster("up", "--local-cpus", 1)
    faulty_disk.hang(closes=True)
    job = cluster.submit("--shell", f"cd {faulty_disk.path.parent}; cat disk/file; true")
    wait_until(faulty_disk.held)
    behind = cluster.submit("--", "true")
    cluster("cancel", job)
    cluster.await_count(job, "canceled", 1)
    named = f"(cat disk/file) on {os.uname().nodename} cannot be killed"
    assert named in reason(cluster, job)
    pid = reason(cluster, job).partition("process ")[2].split()[0]
    assert alive(pid)
    assert f"process {pid} {named}" in cluster("why", behind).stdout

    cluster.kill_server()
    cluster("up")
    wait_until(lambda: named in notices(cluster))
    assert cluster.counts(behind)["done"] == 0
    faulty_disk.release()
    cluster("wait", behind)
    assert not notices(cluster)


def test_a_process_whose_stat_cannot_be_read_holds_up_no_other_task(faulty_disk, cluster, tmp_path):
    """An exec holds the lock that /proc/PID/stat needs while it closes the process's files."""
    cluster("up", "--local-cpus", 2)
    text = f"""
import os, time
file = open("{faulty_disk.path}/file", "w")
open("opened", "w").close()
while not os.path.exists("gate"):
    time.sleep(0.01)
os.execv("/bin/true", ["true"])
"""
    stuck = cluster.submit("--", sys.executable, "-c", text)
    wait_until((tmp_path / "opened").exists)
    faulty_disk.hang(closes=True)
    (tmp_path / "gate").touch()
    wait_until(faulty_disk.held)
    cluster("run", "--time", "1s", "--", "sleep", 100, code=124)
    cluster("cancel", stuck)
    cluster.await_count(stuck, "canceled", 1)
    assert "cannot be killed" in reason(cluster, stuck)


def test_large_values_cross_the_connection_while_blobs_cannot_be_linked(faulty_disk, cluster):
    """The worker's copy of the access file names a directory that hangs."""
    cluster("up", "--local-workers", 0)
    access = json.loads((cluster.dir / "access.json").read_text())
    (faulty_disk.path / "blobs").mkdir()
    copy = cluster.dir.with_name("access.json")
    copy.write_text(json.dumps({**access, "dir": str(faulty_disk.path)}))
    cluster.add_worker("--join", copy, "--cpus", 1)
    faulty_disk.hang()
    large = os.urandom(1 << 20)
    with sortie.Executor(dir=cluster.dir) as pool:
        assert pool.submit(bytes, large).result(timeout=60) == large
    assert faulty_disk.held()


def test_a_call_that_hangs_runs_out_of_time_and_down_does_not_wait_for_it(faulty_disk, cluster):
    cluster("up", "--local-cpus", 4)
    (worker,) = cluster.json("workers")
    (faulty_disk.backing / "python").symlink_to(sys.executable)
    faulty_disk.hang(closes=True)
    with sortie.Executor(dir=cluster.dir) as pool:
        limited = pool.options(time=1)
        inside = limited.submit(os.stat, faulty_disk.path / "file")
        before = limited.options(cwd=faulty_disk.path).submit(abs, 1)
        assert list(pool.map(abs, [-1, -2])) == [1, 2]
        assert "cannot be killed" in str(inside.exception())
        assert "time limit" in str(before.exception())
    cluster("down", timeout=60)
    assert not alive(worker["pid"])


def test_a_worker_with_a_thread_that_hangs_still_ends_its_allocation(faulty_disk, cluster):
    cluster("up", "--local-workers", 0)
    cluster.submit("--stdout", faulty_disk.path / "out", "--", "true")
    faulty_disk.hang()
    keeper, _ = cluster.add_worker("--cpus", 1)
    wait_until(faulty_disk.held)
    cluster("down", timeout=60)
    assert keeper.wait(timeout=60) == 0
    assert faulty_disk.held()


def test_a_worker_whose_log_and_access_file_hang_runs_tasks_and_redials(
    faulty_disk, cluster, tmp_path
):
    cluster("up", "--local-workers", 0)
    access = shutil.copy(cluster.dir / "access.json", faulty_disk.path)
    with (faulty_disk.path / "log").open("w") as log:
        _, worker = cluster.add_worker("--join", access, "--cpus", 2, stdout=log, stderr=log)
    job = cluster.submit(*gated())
    wait_until(lambda: lines(tmp_path / "starts"))
    faulty_disk.hang(closes=True)
    cluster.kill_server()
    wait_until(lambda: {"log", "access.json"} <= {path.name for _, path in faulty_disk.held()})
    cluster("up")
    others_run(cluster)
    (tmp_path / "gate").touch()
    cluster("wait", job)
    assert len(lines(tmp_path / "starts")) == 1
    assert [w["id"] for w in cluster.json("workers")] == [worker["id"]]


def test_a_worker_exits_when_the_directory_is_deleted_and_no_server_answers(cluster, tmp_path):
    cluster("up", "--local-workers", 0)
    keeper, _ = cluster.add_worker("--cpus", 1)
    cluster.submit(*gated())
    task = wait_until(lambda: lines(tmp_path / "starts"))[0].split()[1]
    os.kill(cluster.server_pid(), signal.SIGKILL)
    shutil.rmtree(cluster.dir)
    assert keeper.wait(timeout=60) == 1
    assert "was deleted" in keeper.stderr.read()
    assert not alive(task)
    assert not cluster.dir.exists()


def test_a_worker_outlasts_a_purged_access_file_and_a_restart(cluster, tmp_path):
    cluster("up", "--local-workers", 0)
    keeper, _ = cluster.add_worker("--cpus", 1)
    job = cluster.submit(*gated())
    wait_until(lambda: lines(tmp_path / "starts"))
    cluster.kill_server()
    (cluster.dir / "access.json").unlink()
    cluster("up", "--local-workers", 0)
    (tmp_path / "gate").touch()
    cluster("wait", job)
    assert len(lines(tmp_path / "starts")) == 1
    assert keeper.poll() is None
