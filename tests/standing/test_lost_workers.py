"""Workers die, freeze and go bad, and clients vanish."""

import os
import signal

from harness import alive, gated, lines, wait_until


def first_task(tmp_path):
    return wait_until(lambda: lines(tmp_path / "starts"))[0].split()[1]


def test_a_dead_workers_task_runs_elsewhere_and_leaves_nothing(cluster, tmp_path):
    cluster("up", "--local-workers", 0)
    _, doomed = cluster.add_worker("--cpus", 1)
    job = cluster.submit(*gated("setsid sleep 1000 & echo $! >> escaped"))
    task = first_task(tmp_path)
    cluster.add_worker("--cpus", 1)
    os.kill(doomed["pid"], signal.SIGKILL)
    wait_until(lambda: len(lines(tmp_path / "starts")) == 2, 15)  # sooner than silence would tell
    assert not alive(task)
    assert not alive(lines(tmp_path / "escaped")[0])
    (tmp_path / "gate").touch()
    cluster("wait", job)
    assert "its worker died" in cluster.json("tasks", job)[0]["history"][0]["reason"]


def test_silence_of_a_worker_or_a_client_is_noticed(cluster, tmp_path):
    """Both take half a minute, so one test waits for the two."""
    cluster("up", "--local-workers", 0)
    _, frozen = cluster.add_worker("--cpus", 1)
    job = cluster.submit(*gated(after="echo attempt $SORTIE_ATTEMPT"))
    stale = first_task(tmp_path)
    cluster.add_worker("--cpus", 3)
    killed = cluster.start("run", "--name", "killed", "--", "sleep", "1000")
    suspended = cluster.start("run", "--name", "suspended", "--", "sleep", "1000")
    wait_until(lambda: [j["state"] for j in cluster.json("status")["jobs"]] == ["running"] * 3)
    wait_until(lambda: cluster.json("status", "suspended")["clients"] == 1)
    suspended.send_signal(signal.SIGSTOP)
    killed.kill()
    os.kill(frozen["pid"], signal.SIGSTOP)
    try:
        wait_until(lambda: len(lines(tmp_path / "starts")) == 2, 30)
        assert alive(stale)
    finally:
        os.kill(frozen["pid"], signal.SIGCONT)
    wait_until(lambda: not alive(stale))
    wait_until(lambda: frozen["pid"] in [worker["pid"] for worker in cluster.json("workers")])
    (tmp_path / "gate").touch()
    cluster("wait", job)
    assert cluster("logs", job).stdout == "attempt 2\n"

    assert "its client has gone" in cluster("wait", "killed", code=1).stderr
    assert cluster.json("status", "suspended")["state"] == "running"
    suspended.kill()


def test_a_task_that_kills_workers_fails_after_its_lost_retries(cluster):
    cluster("up", "--local-cpus", 1)
    killer = cluster.submit("--lost-retries", 2, "--shell", "kill -9 $PPID; sleep 1000")
    once = cluster.submit("--lost-retries", 0, "--shell", "kill -9 $PPID; sleep 1000")
    innocent = cluster.submit("--array", "1-20", "--", "true")
    assert "its worker died" in cluster("wait", killer, code=1).stderr
    cluster("wait", once, code=1)
    cluster("wait", innocent)
    assert [cluster.json("tasks", job)[0]["attempts"] for job in (killer, once)] == [3, 1]


def test_a_worker_that_is_told_to_end_costs_its_tasks_nothing(cluster, tmp_path):
    cluster("up", "--local-workers", 0)
    job = cluster.submit("--lost-retries", 1, *gated())
    for attempt in range(1, 4):
        keeper, _ = cluster.add_worker()
        wait_until(lambda: len(lines(tmp_path / "starts")) == attempt)  # noqa: B023
        keeper.terminate()
        assert keeper.wait() == 0
    (tmp_path / "gate").touch()
    cluster.add_worker()
    cluster("wait", job)


def three_workers(cluster):
    """Returns the one on which tasks find BROKEN in their TMPDIR."""
    cluster("up", "--local-workers", 2, "--local-cpus", 2)
    os.mkdir("BROKEN")
    return cluster.add_worker("--cpus", 2, env={**os.environ, "TMPDIR": os.path.abspath("BROKEN")})


def test_a_bad_node_is_set_aside(cluster):
    _, bad = three_workers(cluster)
    job = cluster.submit("--array", "1-1000", "--retries", 1, "--shell", "[[ $TMPDIR != *BROKEN ]]")
    cluster("wait", job)
    assert 5 <= sum(task["attempts"] - 1 for task in cluster.json("tasks", job)) < 50
    assert [w["id"] for w in cluster.json("workers") if w["state"] == "set_aside"] == [bad["id"]]
    assert f"worker {bad['id']} on {bad['host']} is excluded" in cluster("status").stdout


def test_a_task_that_fails_everywhere_sets_no_node_aside(cluster):
    three_workers(cluster)
    cluster("wait", cluster.submit("--array", "1-200", "--retries", 1, "--", "false"), code=1)
    assert [worker["state"] for worker in cluster.json("workers")] == ["idle"] * 3
