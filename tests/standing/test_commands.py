"""The commands for living with a campaign."""

import csv
import glob
import io
import os
import signal
import subprocess
import sys
from datetime import datetime

import pytest

from harness import alive, gated, lines, processes_with, sortie, wait_until

TIMES = ("started", "ended")


@pytest.fixture
def up(cluster):
    cluster("up", "--local-cpus", 2)
    return cluster


def test_listings_have_the_stable_fields(up):
    job = up.submit("--name", "sweep", "--array", "3-5", "--shell", "exit $(({index} == 4))")
    up("wait", "sweep", code=1)

    status = up.json("status")
    assert status["server"]["pid"] == up.server_pid()
    assert (status["server"]["host"], status["server"]["version"]) == (os.uname().nodename, "0.1.0")
    assert status["jobs"] == [up.json("status", job)]
    assert {key: status["jobs"][0][key] for key in ("id", "name", "state", "counts")} == {
        "id": 1,
        "name": "sweep",
        "state": "failed",
        "counts": {"waiting": 0, "running": 0, "done": 2, "failed": 1, "canceled": 0},
    }
    tasks = up.json("tasks", job)
    assert [(t["index"], t["name"], t["state"], t["exit_code"], t["attempts"]) for t in tasks] == [
        (3, "sweep", "done", 0, 1),
        (4, "sweep", "failed", 1, 1),
        (5, "sweep", "done", 0, 1),
    ]
    assert (tasks[1]["hosts"], tasks[1]["reason"]) == (
        [os.uname().nodename],
        "it exited with code 1",
    )
    started, ended = (datetime.strptime(tasks[1][k][:19], "%Y-%m-%dT%H:%M:%S") for k in TIMES)
    assert started <= ended
    (worker,) = up.json("workers")
    assert alive(worker["pid"])
    assert [worker[key] for key in ("id", "state", "cpus", "gpus", "block")] == [
        1,
        "idle",
        2,
        0,
        None,
    ]


def test_tables_filters_and_csv(up):
    up.submit("--each-line", "-", "--", "test", "{}", "=", "good", input="good\n=1+1\n\x1b[2J\n")
    up("wait", 1, code=1)
    assert [t["index"] for t in up.json("tasks", 1, "--state", "failed")] == [1, 2]
    assert up.json("tasks", 1, "--state", "running,waiting") == []
    assert up.json("status", "--state", "done")["jobs"] == []
    assert "the states are" in up("tasks", 1, "--state", "broken", code=2).stderr

    table = up("tasks", 1).stdout
    assert [row.split()[:3] for row in table.splitlines()] == [
        ["TASK", "STATE", "EXIT"],
        ["0", "done", "0"],
        ["1", "failed", "1"],
        ["2", "failed", "1"],
    ]
    assert "\x1b" not in table
    rows = list(csv.DictReader(io.StringIO(up("tasks", 1, "--csv").stdout)))
    assert [(row["state"], row["item"]) for row in rows[:2]] == [
        ("done", "good"),
        ("failed", "'=1+1"),
    ]


def test_an_attempt_records_its_signal_cpu_time_and_peak_memory(up):
    program = (
        "import os, time; data = b'x' * (200 << 20)\n"
        "while time.process_time() < 0.5: pass\n"
        "os.kill(os.getpid(), 10)"
    )
    up("wait", up.submit("--", sys.executable, "-c", program), code=138)
    (attempt,) = up.json("tasks", 1)[0]["history"]
    assert (attempt["signal"], attempt["exit_code"]) == (10, 138)
    assert 0.5 <= attempt["cpu_seconds"] < 10
    assert 200 << 20 < attempt["peak_mem"] < 300 << 20


def test_a_small_task_is_not_charged_with_the_size_of_its_worker(up):
    jobs = [up.submit("--mem", "20M", "sleep", 0.5), up.submit("true")]
    for job in jobs:
        up("wait", job)
    sampled, unknown = (up.json("tasks", job)[0]["history"][0]["peak_mem"] for job in jobs)
    assert sampled < 8 << 20
    assert unknown == 0
    assert "0B" not in up("tasks", jobs[1]).stdout


def test_a_task_over_its_memory_fails_alone_and_retry_gives_it_more(up, tmp_path):
    neighbour = up.submit(*gated())
    program = (
        "import os, time; data = b'x' * (int(os.environ['SORTIE_INDEX']) << 20)\n"
        "while len(data) > 1 << 20 and not os.path.exists('gate'): time.sleep(0.02)"
    )
    job = up.submit("--array", "1,300", "--mem", "100M", "--", sys.executable, "-c", program)
    assert "over its limit of 100M" in up("wait", job, code=1).stderr

    (tmp_path / "gate").touch()
    assert up("retry", job, "--mem", "1G").stdout == "1 task of job 2 will run again\n"
    up("wait", neighbour, job)
    assert [t["attempts"] for t in up.json("tasks", job) + up.json("tasks", neighbour)] == [1, 2, 1]


def test_logs_of_a_task_an_attempt_and_a_job(up):
    say = "echo out {index}.$SORTIE_ATTEMPT; echo err {index} >&2; [ $SORTIE_ATTEMPT = 2 ]"
    up("wait", up.submit("--array", "7-8", "--retries", 1, "--shell", say))
    one = up("logs", 1, 8)
    assert (one.stdout, one.stderr) == ("out 8.2\n", "err 8\n")
    assert up("logs", 1, 8, "--attempt", 1).stdout == "out 8.1\n"
    assert up("logs", 1).stdout == "out 7.2\nout 8.2\n"
    assert "job 1 has no task 9" in up("logs", 1, 9, code=2).stderr
    assert "there is no job nine" in up("logs", "nine", code=2).stderr


def test_logs_follow_shows_output_while_the_task_runs(up, tmp_path):
    follower = up.start("logs", up.submit(*gated("echo first", "echo last")), 0, "--follow")
    assert follower.stdout.readline() == "first\n"
    assert up("logs", 1).stdout == "first\n"
    (tmp_path / "gate").touch()
    assert (follower.stdout.read(), follower.wait()) == ("last\n", 0)


def test_cancel_ends_the_whole_tree_and_retry_can_revive_it(up, tmp_path):
    job = up.submit("--array", "0-4", *gated("setsid sleep 1000 & echo $! >> escaped"))
    wait_until(lambda: len(lines(tmp_path / "starts")) == 2)
    up("cancel", job, "3-4")
    assert up.counts(job)["canceled"] == 2
    up("cancel", job)
    assert up.json("status", job)["state"] == "canceled"
    assert up.counts(job)["canceled"] == 5
    assert not any(map(alive, lines(tmp_path / "escaped")))
    up("wait", job, code=1)

    (tmp_path / "gate").touch()
    assert "add --canceled" in up("retry", job).stderr
    up("retry", job, "--canceled")
    up("wait", job)


def test_ctrl_c_on_wait_leaves_the_job(up, tmp_path):
    job = up.submit("--cpus", 3, "--", "true")
    waiter = up.start("wait", job)
    assert "no worker has 3 cores (the most is 2)" in waiter.stderr.readline()
    waiter.send_signal(signal.SIGINT)
    assert waiter.wait() == 130
    assert f"goes on; `sortie why {job}`" in up("wait", job, "--timeout", "1s", code=124).stderr
    assert up.json("status", job)["state"] == "waiting"


def test_update_changes_the_waiting_tasks(up, tmp_path):
    up.submit("--cpus", 2, *gated())
    first = up.submit("--cpus", 2, "--shell", "echo first >> order")
    second = up.submit("--cpus", 64, "--shell", "echo second $SORTIE_CPUS >> order")
    up("update", second, "--priority", 5, "--cpus", 2)
    (tmp_path / "gate").touch()
    up("wait", first, second)
    assert lines(tmp_path / "order") == ["second 2", "first"]
    assert "has ended" in up("update", first, "--priority", 1, code=2).stderr


def test_forget_frees_the_disk_and_spares_other_jobs(up, tmp_path):
    def size():
        return sum(path.stat().st_size for path in (up.dir / "output").iterdir())

    up("wait", up.submit("--", "echo", "kept"))
    big = up.submit("--max-output", "1G", *gated(after="head -c 200M /dev/zero"))
    assert "has not ended" in up("forget", big, code=2).stderr
    (tmp_path / "gate").touch()
    up("wait", big)
    before, (worker,) = size(), up.json("workers")
    up("forget", big)
    assert [w["id"] for w in up.json("workers")] == [worker["id"]]
    assert size() < before - (100 << 20)
    assert [job["id"] for job in up.json("status")["jobs"]] == [1]
    assert up("logs", 1).stdout == "kept\n"


def test_a_task_may_submit_tasks(up):
    up("wait", up.submit("--shell", "sortie submit --name child --array 1-2 -- echo inner {index}"))
    up("wait", "child")
    assert up("logs", "child").stdout == "inner 1\ninner 2\n"


def test_an_embedded_run_waits_for_the_jobs_that_its_tasks_submit(tmp_path):
    sortie("run", "--", "sortie", "submit", "--shell", "sleep 0.2; touch made", cwd=tmp_path)
    assert (tmp_path / "made").exists()


def test_run_uses_the_standing_cluster_and_refuses_other_flags(up):
    done = up("run", "--local-cpus", 2, "--", "echo", "there")
    assert (done.stdout, str(up.dir) in done.stderr) == ("there\n", True)
    assert up("logs", 1).stdout == "there\n"
    assert "is up with --local-cpus 2" in up("run", "--local-cpus", 3, "true", code=2).stderr


def test_up_may_be_repeated_and_reuses_its_flags(cluster):
    cluster("up", "--local-workers", 2, "--local-cpus", 3)
    pid = cluster.server_pid()
    assert "already up" in cluster("up").stdout
    assert cluster.server_pid() == pid
    cluster("up", "--local-workers", 1, code=2)
    cluster("down")
    cluster("up")
    assert [worker["cpus"] for worker in cluster.json("workers")] == [3, 3]


def test_two_clusters_share_a_host(up, tmp_path):
    other = tmp_path / "other"
    sortie("up", "--dir", other)
    assert sortie("run", "--dir", other, "--", "echo", "two").stdout == "two\n"
    sortie("down", "--dir", other)
    assert up.json("status")["jobs"] == []


def test_the_server_survives_a_logout(cluster):
    shell = subprocess.Popen(
        ["sh", "-c", 'sortie up --dir "$0" && exec sleep 1000', cluster.dir],
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    shell.stdout.readline()
    os.killpg(shell.pid, signal.SIGHUP)
    assert shell.communicate()[0] == b""  # nothing holds the terminal's end
    cluster("wait", cluster.submit("--", "true"))


def test_down_leaves_no_process_and_up_goes_on(up, tmp_path):
    job = up.submit("--array", "1-3", *gated())
    wait_until(lambda: len(lines(tmp_path / "starts")) == 2)
    up("down")
    assert not any(alive(line.split()[1]) for line in lines(tmp_path / "starts"))
    wait_until(lambda: not processes_with(str(up.dir)), 10)
    assert up.counts(job)["waiting"] == 3  # read from the directory
    assert "sortie up" in up("status", code=1).stderr
    assert "sortie up" in up("submit", "--", "true", code=1).stderr

    (tmp_path / "gate").touch()
    up("up")
    up("wait", job)


def test_a_worker_joins_by_a_copy_of_the_access_file(cluster, tmp_path):
    cluster("up", "--local-workers", 0)
    job = cluster.submit(
        "--needs", "gpu=a100", "--gpus", 1, "--shell", "echo $CUDA_VISIBLE_DEVICES"
    )
    assert cluster.json("status", job)["reason"] == "there is no worker"
    (tmp_path / "copy").write_bytes((cluster.dir / "access.json").read_bytes())
    flags = ["--cpus", 3, "--mem", "1G", "--gpus", 1, "--label", "gpu=a100"]
    keeper, worker = cluster.add_worker("--join", "copy", *flags)
    assert (worker["cpus"], worker["mem"], worker["gpus"]) == (3, 1 << 30, 1)
    cluster("wait", job)
    assert cluster("logs", job).stdout == "0\n"
    cluster("down")
    assert keeper.wait(30) == 0


def test_a_damaged_access_file_names_its_cure(cluster):
    cluster("up")
    job = cluster.submit("--", "true")
    cluster.kill_server()
    (cluster.dir / "access.json").write_text("{")
    assert "is damaged" in (said := cluster("submit", "--", "true", code=None).stderr)
    assert "`sortie up` writes a new one" in said
    cluster("up")
    cluster("wait", job)


def test_a_newcomers_slips_get_their_next_step(cluster):
    assert "give it to `sortie up`" in cluster("submit", "--site", "s.yaml", "true", code=2).stderr
    assert "name a job" in cluster("why", code=2).stderr
    cluster("up", "--local-workers", 0)
    cluster("down")
    assert "from last time (--local-workers 0)" in cluster("up").stderr


def test_completion_offers_jobs(up):
    up.submit("--name", "sweep", "--", "true")
    assert "sweep" in sortie("__complete", "tasks", "--dir", up.dir, "").stdout.split("\n")
    subprocess.run(["bash", "-n"], input=sortie("completion", "bash").stdout, text=True, check=True)


def test_the_server_caps_its_threads_on_a_large_machine(cluster, tmp_path):
    """It has a client and 100 workers, and wants 50 blocks of a slow scheduler."""
    slow = f"touch {tmp_path}/asked; until [ -e {tmp_path}/gate ]; do sleep 0.1; done"
    scheduler = {"sbatch": "sleep 0.5; echo $$", "squeue": slow, "scancel": "", "sacct": ""}
    for name, text in scheduler.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    pool = "{provider: slurm, walltime: 1h, cpus: 1, min_blocks: 50, max_blocks: 50}"
    (tmp_path / "site.yaml").write_text(f"interface: lo\npools: {{p: {pool}}}\n")
    path = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    login = {**os.environ, "GOMAXPROCS": "256", "PATH": path}
    cluster("up", "--site", "site.yaml", env=login)
    for _ in range(100):
        cluster.start("worker", "--cpus", 1)
    wait_until(lambda: len(cluster.json("workers")) == 100 and (tmp_path / "asked").exists())
    client = cluster.start("run", "--name", "open", "sleep", 600, env=login)
    wait_until(lambda: cluster.json("status")["jobs"])
    work = cluster.start("run", "--array", "1-500", "echo", "{index}")
    counts = []

    def count_threads():
        on_login = processes_with(f"PATH={path}\0")
        counts.append(sum(len(glob.glob(f"/proc/{pid}/task/*")) for pid in on_login))
        return work.poll() is not None

    wait_until(count_threads)
    server = len(os.listdir(f"/proc/{cluster.server_pid()}/task"))
    (tmp_path / "gate").touch()
    assert (work.returncode, client.poll()) == (0, None)
    assert server < 20
    assert server < max(counts) < 64


def test_a_name_cannot_pass_for_an_id(up):
    assert "taken for a job's id" in up("submit", "--name", 1, "true", code=2).stderr


def test_a_jobs_logs_keep_their_order_across_pages_and_sizes(cluster):
    cluster("up", "--local-cpus", 2)
    text = "echo {index} >&2; seq -f '{index} %060g' $(({index} % 50 ? 50 : 5000))"
    job = cluster.submit("--array", "1-1500", "--shell", text)
    cluster("wait", job)
    done = cluster("logs", job)
    counts = {index: 50 if index % 50 else 5000 for index in range(1, 1501)}
    assert done.stderr.split() == list(map(str, counts))
    expected = [f"{index} {n + 1:060}" for index in counts for n in range(counts[index])]
    assert done.stdout.splitlines() == expected
