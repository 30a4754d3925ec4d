"""A standing cluster on real nodes: servers move and die, a node crashes, a link is cut."""

import collections
import subprocess
import sys

import pytest

from harness import gated, lines, processes_with, sortie, start, wait_until

NODES = ["node1", "node2", "node3"]


def test_the_server_returns_on_another_host(lab, standing, tmp_path, mpi_program):
    standing("up", "--local-cpus", 1)
    for node in NODES[:2]:
        standing.add_worker("--cpus", 1, prefix=lab.on(node))
    plain = standing.submit(*gated(after="hostname"))
    ranks = standing.submit("--nodes", 2, "--", mpi_program(), "gate", "gate")
    waiter = standing.start("wait", plain, ranks)
    wait_until(lambda: standing("logs", ranks).stdout.count("waits") == 2)

    other = lab.on("node3")
    assert "The server is on login" in standing("status", prefix=other).stdout
    assert "already running on login" in standing("up", prefix=other, code=1).stderr
    standing.kill_server()
    standing("up", prefix=other)
    wait_until(lambda: [w["state"] for w in standing.json("workers")] == ["busy"] * 3)
    (tmp_path / "gate").touch()

    assert waiter.wait() == 0
    assert standing.json("status")["server"]["host"] == "node3"
    assert standing("logs", plain).stdout == "login\n"
    assert "2 ranks sum to 1" in standing("logs", ranks).stdout
    assert [standing.json("tasks", job)[0]["attempts"] for job in (plain, ranks)] == [1, 1]


def test_a_live_server_that_cannot_be_dialled_is_not_superseded(lab, standing):
    standing("up", "--local-cpus", 1, "--interface", "ib0")
    pid = standing.server_pid()
    lab.do("cut", "node1", "ib0")
    try:
        said = standing("up", prefix=lab.on("node1"), code=1).stderr
    finally:
        lab.do("mend", "node1", "ib0")
    assert "cannot be reached from here; log in to login" in said
    assert standing.json("status")["server"]["pid"] == pid


def test_a_run_on_another_hosts_loopback_keeps_its_directory(lab, standing, tmp_path):
    run = standing.start("run", *gated(after="echo undisturbed"))
    wait_until(lambda: lines(tmp_path / "starts"))
    assert "already running on login" in standing("up", prefix=lab.on("node1"), code=1).stderr
    (tmp_path / "gate").touch()
    assert run.communicate()[0] == "undisturbed\n"


def test_a_run_resumes_in_a_later_allocation(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "echo {index} >> starts; [ {index} -lt 3 ] || until [ -e gate ]; do sleep 0.02; done"
    work = ["run", "--resume", "--array", "0-9", "--shell", text]
    salloc = [*lab.on("login"), "salloc", "--quiet", "--job-name=first", "-N2", "-n2"]
    first = start(*work, prefix=salloc)
    wait_until(lambda: len(lines(tmp_path / "starts")) == 5)
    subprocess.run([*lab.on("login"), "scancel", "--name=first"], check=True)
    first.communicate()

    (tmp_path / "gate").touch()
    said = sortie(*work, prefix=salloc).stderr
    assert "3 of 10 tasks done" in said and "failed" not in said
    assert sorted(lines(tmp_path / "starts")[5:]) == list("3456789")
    assert "10 of 10 tasks done" in sortie(*work, prefix=salloc).stderr


CALLS = """
import os, socket, sys, time, sortie

def call(number):
    with open("starts", "a") as starts:
        starts.write(f"call {number} {socket.gethostname()}\\n")
    print("call", number)
    time.sleep(0.05)
    return -number

with sortie.Executor(dir="cluster", name="calls") as pool:
    futures = [pool.submit(call, number) for number in range(int(sys.argv[1]))]
    for number, future in enumerate(futures):
        assert (future.result(), future.stdout) == (-number, f"call {number}\\n")
"""


@pytest.mark.timeout(600)
def test_a_campaign_goes_through_kills_a_crash_and_a_cut(lab, standing, tmp_path, mpi_program):
    """It is the module's last test, as a crashed node stays down."""
    counts, kills = {"command": 12_000, "call": 7_940, "rank": 60}, 20
    standing("up", "--local-workers", 0)
    for node in NODES:
        standing.add_worker("--cpus", 8, prefix=lab.on(node))

    note = "echo {0} {{index}} $HOSTNAME >> starts; echo {0} {{index}}".format
    shape = {
        "command": ["--max-running", 8, "--shell", note("command")],
        "rank": [
            *["--nodes", 2, "--max-running", 1, "--shell"],
            f"[ $SORTIE_RANK = 1 ] || {{ {note('rank')}; }}; exec {mpi_program()}",
        ],
    }
    for kind, flags in shape.items():
        standing.submit("--name", kind, "--array", f"0-{counts[kind] - 1}", *flags)
    calls = subprocess.Popen(
        [*lab.on("login"), sys.executable, "-c", CALLS, str(counts["call"])],
    )

    def connected():
        return {w["host"] for w in standing.json("workers") if w["state"] != "absent"}

    for kill in range(1, kills + 1):
        wait_until(lambda: len(lines(tmp_path / "starts")) > 850 * kill, 120)  # noqa: B023
        if kill == 7:
            lab.do("crash", "node3")
        if kill == 14:
            for link in ("eth0", "ib0"):
                lab.do("cut", "node2", link)
        standing.kill_server()
        standing("up")
        if kill == 14:
            wait_until(lambda: [w["host"] for w in standing.json("workers")] == ["node1"])
            for link in ("eth0", "ib0"):
                lab.do("mend", "node2", link)
            wait_until(lambda: connected() == {"node1", "node2"})

    standing("wait", "command", "rank", timeout=300)
    assert calls.wait(300) == 0
    starts = collections.defaultdict(list)
    for kind, index, host in map(str.split, lines(tmp_path / "starts")):
        starts[kind, int(index)].append(host)
    for kind, name in (("command", "command"), ("call", "calls"), ("rank", "rank")):
        tasks = standing.json("tasks", name)
        assert [task["state"] for task in tasks] == ["done"] * counts[kind]
        for task in tasks:
            earlier = [attempt["hosts"] for attempt in task["history"][:-1]]
            assert all({"node2", "node3"} & set(hosts) for hosts in earlier), task
            hosts = starts[kind, task["index"]]
            if kind == "rank":
                assert 1 <= len(hosts) <= task["attempts"], task
            else:
                assert hosts.count("node1") <= 1, task
                assert len(hosts) == 1 or {"node2", "node3"} & set(hosts), task
    # Each node that went took at most what its 8 cores had been sent.
    assert sum(len(hosts) - 1 for hosts in starts.values()) < 400
    assert standing("logs", "command").stdout == "".join(
        f"command {index}\n" for index in range(counts["command"])
    )
    assert standing("logs", "rank").stdout == "".join(
        f"rank {index}\n2 ranks sum to 1\n" for index in range(counts["rank"])
    )

    standing("down")
    wait_until(lambda: not processes_with(str(standing.dir)), 10)
