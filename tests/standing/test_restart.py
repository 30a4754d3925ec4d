"""The server dies, and nothing is lost."""

import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

import sortie as package
from harness import alive, gated, lines, processes_with, sortie, wait_until


def indexes(path):
    return sorted(int(line.split()[0]) for line in lines(path))


def test_running_tasks_go_on_and_none_runs_twice(cluster, tmp_path):
    cluster("up", "--local-workers", 2, "--local-cpus", 2)
    workers = {worker["pid"] for worker in cluster.json("workers")}
    job = cluster.submit("--array", "0-9", *gated("echo before {index}", "echo after {index}"))
    waiter = cluster.start("wait", job)
    follower = cluster.start("logs", job, 0, "--follow")
    assert follower.stdout.readline() == "before 0\n"
    wait_until(lambda: len(lines(tmp_path / "starts")) == 4)

    cluster.kill_server()
    cluster("up")
    assert cluster.counts(job)["running"] == 4
    assert {worker["pid"] for worker in cluster.json("workers")} == workers
    (tmp_path / "gate").touch()

    assert waiter.wait() == 0
    assert follower.stdout.read() == "after 0\n"
    assert indexes(tmp_path / "starts") == list(range(10))
    assert cluster("logs", job).stdout == "".join(f"before {i}\nafter {i}\n" for i in range(10))


def test_tasks_that_end_meanwhile_are_recorded_by_a_server_on_another_port(cluster, tmp_path):
    cluster("up", "--local-cpus", 2)
    job = cluster.submit("--array", "0-2", *gated(after="seq 100000; exit {index}"))
    wait_until(lambda: len(lines(tmp_path / "starts")) == 2)
    port = json.loads((cluster.dir / "access.json").read_text())["port"]
    cluster.kill_server()
    (tmp_path / "gate").touch()
    wait_until(lambda: not any(alive(line.split()[1]) for line in lines(tmp_path / "starts")))
    assert indexes(tmp_path / "starts") == [0, 1]  # a worker with no server starts nothing

    with socket.create_server(("127.0.0.1", port)) as squatter:
        squatter.shutdown(socket.SHUT_RD)
        cluster("up")
        cluster("wait", job, code=1)
    assert [(t["exit_code"], t["attempts"]) for t in cluster.json("tasks", job)] == [
        (0, 1),
        (1, 1),
        (2, 1),
    ]
    assert cluster("logs", job, 1).stdout.split() == [str(n) for n in range(1, 100001)]


def test_short_tasks_run_once_through_many_kills(cluster, tmp_path):
    cluster("up", "--local-workers", 2, "--local-cpus", 2)
    job = cluster.submit("--array", "1-1500", "--shell", "echo {index} | tee -a starts")
    for kill in range(1, 7):
        wait_until(lambda: len(lines(tmp_path / "starts")) > 200 * kill)  # noqa: B023
        cluster.kill_server()
        cluster("up")
    cluster("wait", job)
    assert indexes(tmp_path / "starts") == list(range(1, 1501))
    assert cluster("logs", job).stdout.split() == [str(n) for n in range(1, 1501)]


def test_an_mpi_task_across_workers_goes_on(cluster, tmp_path, mpi_program):
    cluster("up", "--local-workers", 2, "--local-cpus", 2)
    running = cluster.submit("--nodes", 2, "--", mpi_program(), "gate", "gate")
    # Rank 1 comes late, so the server dies while rank 0 is in MPI's start-up barrier.
    late = f"[ $SORTIE_RANK = 0 ] || until [ -e gate ]; do sleep 0.02; done; exec {mpi_program()}"
    starting = cluster.submit("--nodes", 2, "--shell", f"echo >> starts; {late}")
    wait_until(lambda: cluster("logs", running).stdout.count("waits") == 2)
    wait_until(lambda: len(lines(tmp_path / "starts")) == 2)
    cluster.kill_server()
    (tmp_path / "gate").touch()
    cluster("up")
    cluster("wait", running, starting)
    for job in (running, starting):
        assert "2 ranks sum to 1" in cluster("logs", job).stdout
        assert cluster.json("tasks", job)[0]["attempts"] == 1


def test_ranks_do_not_keep_workers_for_a_server_that_stays_away(cluster, tmp_path, mpi_program):
    cluster("up", "--local-workers", 0)
    keepers = [cluster.add_worker("--cpus", 2, "--server-timeout", "1s")[0] for _ in range(2)]
    running = cluster.submit("--nodes", 2, "--", mpi_program(), "gate", "gate")
    starting = cluster.submit("--nodes", 2, *gated(after=f"exec {mpi_program()}"))
    wait_until(lambda: cluster("logs", running).stdout.count("waits") == 2)
    wait_until(lambda: len(lines(tmp_path / "starts")) == 2)
    cluster.kill_server()
    (tmp_path / "gate").touch()
    for keeper in keepers:
        assert "idle with no server" in keeper.communicate()[1]

    cluster("up", "--local-workers", 2, "--local-cpus", 1)
    cluster("wait", running, starting)
    assert [cluster.json("tasks", job)[0]["attempts"] for job in (running, starting)] == [1, 2]


def test_a_node_that_cannot_open_its_output_is_named_as_missing(cluster, tmp_path, mpi_program):
    if os.geteuid() != 0:
        pytest.skip("a mount of a worker's own needs root")
    (tmp_path / "stuck").mkdir()
    (tmp_path / "logs").mkdir()
    os.mkfifo(tmp_path / "stuck/out")
    cluster("up", "--local-cpus", 2)
    own_mount = ["unshare", "--mount", "sh", "-c", 'mount --bind stuck logs && exec "$@"', "-"]
    cluster.add_worker("--cpus", 1, prefix=own_mount)
    flags = ["-n", 3, "--startup-time", "2s", "--stdout", "logs/out", mpi_program()]
    assert "still waiting for the task's directory" in cluster("run", *flags, code=124).stderr


def test_futures_and_run_ride_through(cluster, tmp_path):
    def hold(value):
        subprocess.run(["bash", "-c", gated()[1]], check=True)
        return bytes([value]) * 1_000_000

    cluster("up", "--local-cpus", 3)
    run = cluster.start("run", *gated(after="echo ran"))
    with package.Executor(dir=cluster.dir) as pool:
        held = [pool.submit(hold, value) for value in (1, 2)]
        wait_until(lambda: len(lines(tmp_path / "starts")) == 3)
        cluster.kill_server()
        submitted_meanwhile = pool.submit(len, held[0])
        (tmp_path / "gate").touch()
        cluster("up")
        assert submitted_meanwhile.result() == 1_000_000
        assert held[1].result() == b"\2" * 1_000_000
    assert (run.communicate()[0], run.returncode) == ("ran\n", 0)
    assert len(lines(tmp_path / "starts")) == 3


def test_a_worker_with_no_server_leaves_its_results_and_exits(cluster, tmp_path):
    cluster("up", "--local-workers", 0)
    keeper, _ = cluster.add_worker("--server-timeout", "1s")
    job = cluster.submit(*gated(after="seq 50000"))
    wait_until(lambda: lines(tmp_path / "starts"))
    cluster.kill_server()
    (tmp_path / "gate").touch()
    assert "idle with no server for 1s" in keeper.communicate()[1]

    cluster("up")
    assert cluster.json("status", job)["state"] == "done"
    assert len(cluster("logs", job).stdout.split()) == 50000
    assert cluster.json("workers") == []


def test_after_a_reboot_the_local_workers_start_anew(cluster, tmp_path):
    cluster("up")
    job = cluster.submit(*gated())
    wait_until(lambda: lines(tmp_path / "starts"))
    (worker,) = cluster.json("workers")
    cluster.kill_server()
    os.kill(worker["pid"], signal.SIGKILL)
    wait_until(lambda: not processes_with(str(cluster.dir)))
    (tmp_path / "gate").touch()
    cluster("up")
    cluster("wait", job)
    lost, last = cluster.json("tasks", job)[0]["history"]
    assert ("its worker died" in lost["reason"], last["exit_code"]) == (True, 0)


def test_down_clears_up_after_a_dead_server(cluster, tmp_path):
    cluster("up")
    cluster.submit(*gated())
    wait_until(lambda: lines(tmp_path / "starts"))
    cluster.kill_server()
    cluster("down")
    wait_until(lambda: not processes_with(str(cluster.dir)), 10)


def test_of_many_starts_at_once_one_server_results(cluster):
    starts = [cluster.start("up") for _ in range(6)]
    said = [start.communicate()[0] for start in starts]
    assert [start.returncode for start in starts] == [0] * 6
    assert sum("already" not in words for words in said) == 1
    assert all(f"pid {cluster.server_pid()})" in words for words in said)
    assert len(cluster.json("workers")) == 1


def test_a_frozen_server_is_deposed_and_stops_when_it_thaws(cluster, tmp_path):
    cluster("up")
    job = cluster.submit(*gated())
    wait_until(lambda: lines(tmp_path / "starts"))
    frozen = cluster.server_pid()
    os.kill(frozen, signal.SIGSTOP)
    try:
        cluster("up")
    finally:
        os.kill(frozen, signal.SIGCONT)
    wait_until(lambda: not alive(frozen))
    (tmp_path / "gate").touch()
    cluster("wait", job)
    assert len(lines(tmp_path / "starts")) == 1


@pytest.mark.parametrize("stale", ["", "{", '{"epoch": 1, "pid": 1, "port": 1, "key": "x"}'])
def test_a_stale_access_file_never_blocks_a_start(cluster, stale):
    cluster("run", "--", "echo", "kept")
    (cluster.dir / "access.json").write_text(stale)
    cluster("up")
    assert cluster("logs", 1).stdout == "kept\n"


def test_a_copy_of_a_live_directory_is_a_cluster_of_its_own(cluster, tmp_path):
    cluster("up", "--local-workers", 0)
    copy = shutil.copytree(cluster.dir, tmp_path / "copy")
    assert "already" not in sortie("up", "--dir", copy).stdout
    sortie("down", "--dir", copy)
    assert cluster.json("status")["server"]["pid"] == cluster.server_pid()


WORK = ["--local-cpus", 2, "--array", "0-5", "--keep-order", "--shell"]
TEXT = "echo {index} >> starts; [ {index} -lt 2 ] || until [ -e gate ]; do sleep 0.02; done; "


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_resumes(cluster, tmp_path, how):
    run = cluster.start("run", *WORK, TEXT + "echo {index}")
    assert [run.stdout.readline(), run.stdout.readline()] == ["0\n", "1\n"]
    wait_until(lambda: len(lines(tmp_path / "starts")) == 4)
    run.send_signal(how)
    said = run.communicate()[1]
    wait_until(lambda: not processes_with(str(cluster.dir)))
    (tmp_path / "gate").touch()

    whole = "0\n1\n2\n3\n4\n5\n"
    if how == signal.SIGINT:
        printed = shlex.split(said.rpartition("to resume the job, run: sortie ")[2])
        assert sorted(sortie(*printed).stdout.split()) == list("012345")
    else:
        assert cluster("run", "--resume", *WORK, TEXT + "echo {index}").stdout == whole
    assert sorted(lines(tmp_path / "starts")[4:]) == ["2", "3", "4", "5"]
    assert cluster("run", "--resume", *WORK, TEXT + "echo {index}").stdout == whole
    assert cluster.json("status", 1)["state"] == "done"


def test_resume_with_nothing_to_resume(cluster):
    assert "no interrupted job" in cluster("run", "--resume", code=2).stderr
    assert cluster("run", "--resume", "--", "echo", "new").stdout == "new\n"


def test_a_kept_run_outlives_a_mistake_and_a_standing_cluster(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    work = ["--array", "0-1", "--shell", "echo {index} >> starts; sleep $(({index} * 2))"]
    sortie("run", "--resume", "--time", "1s", *work, code=1)
    sortie("run", "--resume", "--name", "typo", code=2)
    sortie("up")
    try:
        assert "--resume-failed" in sortie("run", "--resume", *work, code=1).stderr
        sortie("run", "--resume-failed", "--time", "1m", *work)
    finally:
        sortie("down")
    assert indexes(tmp_path / "starts") == [0, 1, 1]


def test_an_up_that_fails_spares_the_running_tasks(cluster, tmp_path):
    cluster("up")
    job = cluster.submit(*gated())
    wait_until(lambda: lines(tmp_path / "starts"))
    cluster.kill_server()
    (cluster.dir / "settings.json").unlink()
    (cluster.dir / "settings.json").mkdir()
    cluster("up", "--local-workers", 1, code=1)
    (cluster.dir / "settings.json").rmdir()
    (tmp_path / "gate").touch()
    cluster("up")
    cluster("wait", job)
    assert len(lines(tmp_path / "starts")) == 1


def test_a_part_that_has_ended_keeps_its_output_when_its_worker_dials_again(cluster, tmp_path):
    cluster("up", "--local-workers", 2, "--local-cpus", 1)
    wait = "until [ -e gate$SORTIE_RANK ]; do sleep 0.02; done"
    job = cluster.submit("--nodes", 2, "--shell", f"echo $$ > pid$SORTIE_RANK; echo said; {wait}")
    wait_until(lambda: cluster("logs", job).stdout == "said\nsaid\n")
    (tmp_path / "gate0").touch()
    wait_until(lambda: not alive(lines(tmp_path / "pid0")[0]))
    port = json.loads((cluster.dir / "access.json").read_text())["port"]

    def connections():
        rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
        return sum(row[2].endswith(f":{port:04X}") and row[3] == "01" for row in rows)

    os.kill(cluster.server_pid(), signal.SIGSTOP)
    try:
        wait_until(lambda: connections() >= 4)  # each worker looks for the server anew
    finally:
        os.kill(cluster.server_pid(), signal.SIGCONT)
    wait_until(lambda: (cluster.dir / "server.log").read_text().count("joined") >= 4)
    (tmp_path / "gate1").touch()
    cluster("wait", job)
    assert cluster("logs", job).stdout == "said\nsaid\n"


def test_a_damaged_parcel_is_kept_and_named(cluster):
    (cluster.dir / "parcels").mkdir(parents=True)
    (cluster.dir / "parcels/torn.parcel").write_bytes(b"\0\0\0\x09half")
    cluster("up")
    assert "cannot read all of" in (cluster.dir / "server.log").read_text()
    assert os.listdir(cluster.dir / "parcels") == ["torn.parcel.unread"]
