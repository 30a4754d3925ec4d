"""Blocks that are hosts reached by ssh, whose login shells are bash, tcsh and dash."""

import json
import os
import platform
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from file_pipeline import check_pipeline
from harness import lines, processes_with, sortie, wait_until

NODES = ["node1", "node2", "node3"]


def gated_in(directory):
    """Tasks start in the remote home, so they are told where the test's files are."""
    wait = "until [ -e gate ]; do sleep 0.02; done"
    return ["--shell", f"cd {directory}; hostname >> starts; {wait}"]


def reasons(cluster):
    return " ".join(block["reason"] for block in cluster.json("blocks"))


def test_a_run_uses_the_hosts_and_leaves_only_the_binary(ssh_hosts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SUBMITTERS", "own")
    text = "it's $HOME! \\n"
    site = ssh_hosts.site(NODES, setup="export SUM=$((1 + 2))", env={"TEXT": text})
    task = (
        'printf "%s\\n" "$(hostname) $PWD $TEXT $SUM $SUBMITTERS."; '
        f"cd {tmp_path}; echo >> starts; until [ $(wc -l < starts) -ge 3 ]; do sleep 0.02; done"
    )
    done = sortie("run", *site, "--array", "1-3", "--shell", task, prefix=ssh_hosts.prefix)
    assert sorted(done.stdout.splitlines()) == [
        f"{n} {ssh_hosts.home(n)} {text} 3 ." for n in NODES
    ]
    for node in NODES:
        assert [path.name for path in ssh_hosts.files(node)] == ["sortie"]
        assert processes_with(f"{ssh_hosts.home(node)}/.cache") == []

    (cached,) = ssh_hosts.files("node1")
    copied = cached.stat().st_ino
    sortie("run", *ssh_hosts.site(["node1"]), "--", "true", prefix=ssh_hosts.prefix)
    assert [path.stat().st_ino for path in ssh_hosts.files("node1")] == [copied]


def test_an_mpi_task_spans_two_hosts(ssh_hosts, standing, mpi_program):
    standing("up", *ssh_hosts.site(NODES[:2]))
    job = standing.submit("--nodes", 2, "--", mpi_program())
    standing("wait", job)
    assert standing("logs", job).stdout == "2 ranks sum to 1\n"
    assert sorted(standing.json("tasks", job)[0]["history"][0]["hosts"]) == NODES[:2]


@pytest.fixture
def unseen(ssh_hosts, tmp_path):
    """A directory that only the login host sees. On the others, a mount hides it."""
    (tmp_path / "own/work").mkdir(parents=True)
    for node in NODES:
        ssh_hosts.shell(node, f"mount -n -t tmpfs none {tmp_path}/own")
    yield tmp_path / "own/work"
    for node in NODES:
        ssh_hosts.shell(node, f"umount -n {tmp_path}/own")


def test_a_file_pipeline_runs_on_hosts_that_see_none_of_our_files(ssh_hosts, standing, unseen):
    standing("up", *ssh_hosts.site(NODES[:2]))
    check_pipeline(unseen, lambda *args: standing("run", *args, cwd=unseen))
    assert [path for node in NODES for path in ssh_hosts.home(node).glob("sortie-tasks")] == []


STREAMS = """
import model, sortie, sys
with sortie.Executor(dir=sys.argv[1]) as pool:
    frames = pool.options(pool="node1").stream(model.frames, 40)
    assert list(pool.options(pool="node2").stream(map, sum, frames)) == [n << 16 for n in range(40)]
"""


def test_streams_cross_hosts_that_reach_only_the_server(lab, ssh_hosts, standing, unseen):
    pool = {"provider": "ssh", "cpus": 1, "python": sys.executable}
    pools = {node: {**pool, "hosts": [node]} for node in NODES[:2]}
    Path("site.yaml").write_text(json.dumps({"pools": pools}))
    standing("up", "--site", "site.yaml")
    (unseen / "model.py").write_text("def frames(n): return (bytes([i]) * 65536 for i in range(n))")
    command = [*ssh_hosts.prefix, sys.executable, "-c", STREAMS, standing.dir]
    lab.do("cut", "node1", "node2")
    try:
        subprocess.run(command, cwd=unseen, check=True)
    finally:
        lab.do("mend", "node1", "node2")


def test_a_file_goes_once_to_each_host_and_from_host_to_host(ssh_hosts, standing, unseen):
    def sent_by_login():
        devices = subprocess.check_output([*ssh_hosts.prefix, "cat", "/proc/net/dev"], text=True)
        rows = [line.split() for line in devices.splitlines()[2:]]
        return sum(int(row[9]) for row in rows if row[0] != "lo:")

    size = 4_000_000
    pools = {n: {"provider": "ssh", "hosts": [n], "cpus": 1, "min_blocks": 1} for n in NODES[:2]}
    Path("site.yaml").write_text(json.dumps({"pools": pools}))
    standing("up", "--site", "site.yaml")
    wait_until(lambda: len(standing.json("workers")) == 2)
    (unseen / "given").write_bytes(b"a" * size)
    read = {"array": "1-3", "after": "make", "reads": ["given", "made"], "pool": "node2"}
    steps = {
        "make": {"run": "tr a b < given > made", "reads": "given", "creates": "made"},
        "read": {"run": "cat given made | wc -c", **read},
    }
    steps["make"]["pool"] = "node1"
    (unseen / "steps.yaml").write_text(json.dumps({"steps": steps}))
    before = sent_by_login()
    assert standing("run", "--file", "steps.yaml", cwd=unseen).stdout == f"{2 * size}\n" * 3
    assert size < sent_by_login() - before < 1.5 * size


def test_hosts_that_share_our_files_start_tasks_in_our_directory(ssh_hosts, standing, tmp_path):
    site = ssh_hosts.site(["node1"], shared_files=True)
    assert sortie("run", *site, "pwd", prefix=ssh_hosts.prefix).stdout == f"{tmp_path}\n"


def test_a_later_server_adopts_the_hosts(ssh_hosts, standing, tmp_path):
    standing("up", *ssh_hosts.site(NODES[:2]))
    job = standing.submit("--array", "1-2", *gated_in(tmp_path))
    wait_until(lambda: len(lines(tmp_path / "starts")) == 2)
    key = json.loads((standing.dir / "access.json").read_text())["key"].splitlines()[-2]
    (copy,) = (path for path in ssh_hosts.files("node1") if key.encode() in path.read_bytes())
    assert (copy.stat().st_mode & 0o777, copy.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert processes_with(key) == []

    standing.kill_server()
    standing("up")
    (tmp_path / "gate").touch()
    standing("wait", job)
    assert sorted(lines(tmp_path / "starts")) == NODES[:2]
    assert sorted(block["scheduler_id"] for block in standing.json("blocks")) == NODES[:2]

    standing.kill_server()
    standing("down")
    for node in NODES[:2]:
        assert [path.name for path in ssh_hosts.files(node)] == ["sortie"]
        assert processes_with(f"{ssh_hosts.home(node)}/.cache") == []


def test_two_pools_share_a_host(ssh_hosts, standing, tmp_path):
    pool = {"provider": "ssh", "hosts": ["node1"], "cpus": 1, "poll": "1s"}
    (tmp_path / "site.yaml").write_text(json.dumps({"pools": {"a": pool, "b": pool}}))
    standing("up", "--site", "site.yaml")
    standing.submit("--pool", "a", *gated_in(tmp_path))
    wait_until(lambda: lines(tmp_path / "starts"))
    standing.submit("--pool", "b", *gated_in(tmp_path))
    wait_until(lambda: len(lines(tmp_path / "starts")) == 2)
    assert [path.name for path in ssh_hosts.files("node1")].count("access.json") == 2


def test_hosts_that_refuse_leave_the_work_to_the_others(ssh_hosts, standing, tmp_path):
    standing("up", *ssh_hosts.site(["unplugged", "stranger", "node1"]))
    job = standing.submit("--array", "1-3", *gated_in(tmp_path))
    wait_until(lambda: "port 1: Connection refused" in reasons(standing))
    wait_until(lambda: "nobody@node3: Permission denied" in reasons(standing))
    (tmp_path / "gate").touch()
    standing("wait", job)
    assert lines(tmp_path / "starts") == ["node1"] * 3


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the foreign host says it is aarch64")
def test_a_host_of_another_architecture_needs_its_binary(ssh_hosts, standing):
    standing("up", *ssh_hosts.site(["foreign"]))
    standing.submit("--", "true")
    wait_until(lambda: "foreign: there is no sortie for arm64 nodes" in reasons(standing))
    assert "GOARCH=arm64 go build" in reasons(standing)


def test_a_failed_setup_shows_its_log(ssh_hosts, standing):
    standing("up", *ssh_hosts.site(["node2"], setup="echo no such module; exit 3"))
    standing.submit("--", "true")
    wait_until(lambda: "exited with code 3; its log ends: no such module" in reasons(standing))


def test_a_silent_host_does_not_hide_what_happens_on_another(lab, ssh_hosts, standing, tmp_path):
    standing("up", *ssh_hosts.site(NODES[:2], command_timeout="3s"))
    job = standing.submit("--array", "1-2", *gated_in(tmp_path))
    wait_until(lambda: len(lines(tmp_path / "starts")) == 2)
    lab.do("cut", "node2", "eth0")
    try:
        for pid in processes_with(f"{ssh_hosts.home('node1')}/.cache"):
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: "the worker was killed, or its host restarted" in reasons(standing))
        (silent,) = (b for b in standing.json("blocks") if b["scheduler_id"] == "node2")
        assert silent["state"] == "running"
        wait_until(lambda: lines(tmp_path / "starts").count("node1") == 2)
    finally:
        lab.do("mend", "node2", "eth0")
    (tmp_path / "gate").touch()
    standing("wait", job)


def test_a_run_ends_although_a_host_has_died(lab, ssh_hosts, standing, tmp_path):
    """It is the module's last test, as a crashed host stays down."""
    site = ssh_hosts.site(["node1", "node3"], command_timeout="3s")
    run = standing.start("run", *site, "--array", "1-2", *gated_in(tmp_path))
    wait_until(lambda: len(lines(tmp_path / "starts")) == 2)
    for pid in processes_with(f"{ssh_hosts.home('node3')}/.cache"):
        os.kill(pid, signal.SIGKILL)  # or the server would take 20 s to miss the worker
    lab.do("crash", "node3")
    (tmp_path / "gate").touch()
    errors = run.communicate(timeout=40)[1]
    assert run.returncode == 0, errors
    assert sorted(lines(tmp_path / "starts")) == ["node1", "node1", "node3"]
