"""`sortie stacks` on commands and MPI programs. Those on Python calls are in tests/python."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT, gated, lines, wait_until


def only_tools(directory, *names):
    """The environment of a worker whose PATH has just these programs."""
    directory.mkdir()
    for name in ("sortie", *names):
        if not (path := shutil.which(name)):
            pytest.skip(f"{name} is not installed")
        (directory / name).symlink_to(path)
    return {**os.environ, "PATH": str(directory)}


def look(cluster, condition, *args):
    """Returns the first answer that meets a condition, as tasks need a moment to get anywhere."""

    def attempt():
        done = cluster("stacks", *args, "--json", code=None)
        seen = json.loads(done.stdout) if done.returncode == 0 else None
        return seen if seen and condition(seen) else None

    return wait_until(attempt)


def members(seen, field):
    return [[member[field] for member in group["members"]] for group in seen["groups"]]


def processes(seen):
    return {m["task"]: m["processes"] for group in seen["groups"] for m in group["members"]}


@pytest.mark.parametrize("debugger", ["eu-stack", "gdb"])
def test_the_rank_that_keeps_the_others_waiting_stands_out(
    cluster, tmp_path, mpi_program, debugger
):
    env = only_tools(tmp_path / "bin", debugger)
    cluster("up", "--local-workers", 0)
    for _ in range(2):
        cluster.add_worker("--cpus", 2, env=env)
    late = f'[ "$SORTIE_RANK" = 2 ] && exec {mpi_program()} gate gate; exec {mpi_program()}'
    job = cluster.submit("--ranks", 4, "--shell", late)
    wait_until(lambda: "waits" in cluster("logs", job, 0).stdout)

    def caught_napping(seen):
        return all(word in str(seen["groups"][-1]) for word in ("usleep", "'sleeping'"))

    seen = look(
        cluster, lambda s: members(s, "rank") == [[0, 1, 3], [2]] and caught_napping(s), job, 0
    )
    waiting, odd = (group["members"][0]["processes"][0] for group in seen["groups"])
    assert (waiting["state"], odd["state"]) == ("running", "sleeping")
    assert "MPI_Allreduce" in str(waiting["native"][0])
    assert "usleep" in str(odd["native"][0])
    assert seen["notes"] == []
    (tmp_path / "gate").touch()
    cluster("wait", job)
    assert "4 ranks sum to 6" in cluster("logs", job, 0).stdout


def test_spinning_sleeping_reading_and_stopped_tasks_differ(cluster, tmp_path):
    cluster("up", "--local-workers", 0)
    cluster.add_worker("--cpus", 6, env=only_tools(tmp_path / "bin"))
    os.mkfifo("pipe")
    script = """case $SORTIE_INDEX in
        1) while :; do :; done ;;
        2) exec 3<>pipe; read -u 3 ;;
        3) kill -STOP $$ ;;
        *) (setsid sleep 1001 &); exec -a $'nap\\e[2J\\nforged' sleep 1000 ;;
    esac"""
    job = cluster.submit("--array", "1-6", "--shell", script)

    def settled(seen):
        marks = {"'1000'": 3, "['sleep', '1001']": 3, "'nanosleep'": 6, "'stopped'": 1, "'read'": 1}
        return all(str(seen).count(mark) == count for mark, count in marks.items())

    seen = look(cluster, settled, job)
    assert members(seen, "task") == [["4", "5", "6"], ["1"], ["2"], ["3"]]
    (spinner,), (reader,), (stopped,), (sleeper, daemon) = (processes(seen)[n] for n in "1234")
    assert (spinner["state"], stopped["state"]) == ("running", "stopped")
    assert spinner["cpu_percent"] > 0 == sleeper["cpu_percent"]
    assert (reader["syscall"], reader["file"]) == ("read", str(tmp_path / "pipe"))
    assert (sleeper["state"], sleeper["syscall"]) == ("sleeping", "nanosleep")
    assert daemon["command"] == ["sleep", "1001"]

    text = cluster("stacks", job).stdout
    assert text.startswith("tasks 4-6 on ")
    assert "nap forged 1000" in text
    assert text.count("neither eu-stack (from elfutils) nor gdb") == 1
    assert members(cluster.json("stacks", job, 2), "task") == [["2"]]


def test_a_script_gets_its_frames_from_py_spy(cluster, tmp_path):
    if not shutil.which("py-spy"):
        pytest.skip("py-spy is not installed")
    cluster("up", "--local-workers", 0)
    cluster.add_worker("--cpus", 2, env=only_tools(tmp_path / "bin"))
    Path("nap.py").write_text("import time\ndef nap():\n    time.sleep(1000)\nnap()\n")
    job = cluster.submit("--", sys.executable, "nap.py")
    bare = cluster.submit("--env", "PATH=/nowhere", "--", sys.executable, "nap.py")

    seen = look(cluster, lambda seen: "'nap'" in str(seen), job)
    frames = processes(seen)["0"][0]["python"][0]["frames"]
    assert [(f["function"], f["line"]) for f in frames] == [("nap", 3), ("<module>", 4)]
    look(cluster, lambda seen: "pip install py-spy" in str(seen["notes"]), bare)


def test_a_debugger_that_hangs_or_may_not_attach_is_named(cluster, tmp_path):
    env = only_tools(tmp_path / "bin", "sleep")
    debugger = tmp_path / "bin" / "eu-stack"
    debugger.write_text('#!/bin/sh\nfor pid; do :; done; kill -STOP "$pid"; exec sleep 1000\n')
    debugger.chmod(0o755)
    cluster("up", "--local-workers", 0)
    cluster.add_worker("--cpus", 1, env=env)
    job = cluster.submit("--", "sleep", 1000)

    seen = look(cluster, lambda seen: "ran out of time" in str(seen), job, "--timeout", "2s")
    assert processes(seen)["0"][0]["command"] == ["sleep", "1000"]
    debugger.write_text("#!/bin/sh\necho 'ptrace: Operation not permitted' >&2; exit 2\n")
    seen = cluster.json("stacks", job)
    assert "eu-stack may not attach" in seen["notes"][0]
    assert processes(seen)["0"][0]["state"] == "sleeping"


def test_a_silent_worker_is_named_and_the_rest_is_shown(cluster, tmp_path):
    env = only_tools(tmp_path / "bin")
    cluster("up", "--local-workers", 0)
    _, frozen = [cluster.add_worker("--cpus", 1, env=env) for _ in range(2)][1]
    job = cluster.submit("--ranks", 2, *gated())
    wait_until(lambda: len(lines(tmp_path / "starts")) == 2)
    os.kill(frozen["pid"], signal.SIGSTOP)
    try:
        text = cluster("stacks", job, "--timeout", "3s", code=1).stdout
    finally:
        os.kill(frozen["pid"], signal.SIGCONT)
    assert f"worker {frozen['id']} on {frozen['host']}: it did not answer within 3s" in text
    assert text.startswith("rank ")


def test_a_task_that_is_not_running_says_so(cluster):
    cluster("up", "--local-cpus", 1)
    ended, waiting = cluster.submit("true"), cluster.submit("--cpus", 2, "true")
    cluster("wait", ended)
    for args, words in [
        ((ended, 0), f"it has ended as done, and `sortie logs {ended} 0` has its output"),
        ((ended,), "has no running task; it is done"),
        ((waiting, 0), "task 0 is not running; it is waiting"),
        ((waiting, 9), "has no task 9"),
        ((waiting, "--timeout", "1h"), "give a timeout from 2s to 60s"),
    ]:
        assert words in cluster("stacks", *args, code=2).stderr


def test_ranks_below_a_launcher_are_told_apart(cluster):
    cluster("up", "--local-cpus", 1)
    job = cluster.submit("--shell", "for n in 0 1 2; do PMI_RANK=$n sleep 1000 & done; wait")
    look(cluster, lambda seen: members(seen, "rank") == [[0, 1, 2], [None]], job)


def test_a_runner_is_found_inside_namespaces(cluster, tmp_path):
    """As in a container: it is a descendant, and has another pid than the node sees."""
    unshare = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if subprocess.run([*unshare, "true"], check=False).returncode != 0:
        pytest.skip("user namespaces are not allowed")
    cluster("up", "--local-workers", 0)
    cluster.add_worker("--cpus", 1, env=only_tools(tmp_path / "bin"))
    shutil.copytree(ROOT / "python/sortie/_node", tmp_path / "node")
    program = "import node.stacks, time; node.stacks.install('.'); time.sleep(1000)"
    python = [sys.executable, "-c", program]
    job = cluster.submit(
        "--env", "PATH=/nowhere", "--", shutil.which("unshare"), *unshare[1:], *python
    )
    seen = look(cluster, lambda seen: "<module>" in str(seen), job)
    assert ["python" in process for process in processes(seen)["0"]] == [False, True]
