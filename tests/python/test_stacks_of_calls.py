"""`sortie stacks` on Python calls, which need no outside tool."""

import ctypes
import json
import os
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest

import sortie
from harness import wait_until


@pytest.fixture
def pool(cluster, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "sortie").symlink_to(shutil.which("sortie"))
    cluster("up", "--local-cpus", 3, env={**os.environ, "PATH": str(tmp_path / "bin")})
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    with sortie.Executor(name="calls", dir=cluster.dir) as executor:
        yield executor
        cluster("cancel", "calls")


def await_functions(cluster, wanted):
    """Waits until the groups' first members have these innermost functions, thread by thread."""

    def attempt():
        done = cluster("stacks", "calls", "--json", code=None)
        groups = json.loads(done.stdout)["groups"] if done.returncode == 0 else []
        found = [
            [s["frames"][0]["function"] for p in m["processes"] for s in p.get("python", [])]
            for m in (group["members"][0] for group in groups)
        ]
        return groups if found == wanted else None

    return wait_until(attempt)


def test_calls_in_python_and_in_c_are_seen_and_go_on(cluster, pool, gate):
    def holds_the_gil():
        os.mkfifo("pipe")
        return ctypes.PyDLL(None).read(os.open("pipe", os.O_RDWR), ctypes.c_buffer(1), 1)

    def wärmt():
        while not gate.path.exists():
            time.sleep(0.2)

    def has_a_thread_and_a_fork():
        if os.fork() == 0:
            wärmt()
            os._exit(0)
        done = threading.Lock()
        done.acquire()
        threading.Thread(target=lambda: (wärmt(), done.release())).start()
        return done.acquire()

    futures = [pool.submit(holds_the_gil), pool.submit(has_a_thread_and_a_fork)]
    groups = await_functions(
        cluster, [["holds_the_gil"], ["has_a_thread_and_a_fork", "wärmt", "wärmt"]]
    )
    (frame,) = groups[0]["members"][0]["processes"][0]["python"][0]["frames"]
    assert (frame["file"], frame["line"]) == (__file__, holds_the_gil.__code__.co_firstlineno + 2)
    assert f"holds_the_gil  {__file__}:" in cluster("stacks", "calls", 0, "--all").stdout
    Path("pipe").write_text("x")
    gate.open()
    assert [future.result(60) for future in futures] == [1, True]


def test_ranks_that_wait_in_mpi_are_grouped(cluster, pool):
    def dawdle():
        time.sleep(1000)

    def meet():
        from mpi4py import MPI

        if MPI.COMM_WORLD.rank == 1:
            dawdle()
        MPI.COMM_WORLD.Barrier()

    pool.options(ranks=3).submit(meet)
    groups = await_functions(cluster, [["meet"], ["dawdle"]])
    assert [[member["rank"] for member in group["members"]] for group in groups] == [[0, 2], [1]]


def test_a_call_that_has_reset_its_signals_is_not_harmed(cluster, pool, gate):
    def reset():
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, signal.SIG_DFL)
        return gate.hold("unharmed")

    future = pool.submit(reset)
    wait_until(gate.pids)
    assert "a runner of Python calls" in cluster("stacks", "calls").stdout
    gate.open()
    assert future.result(60) == "unharmed"


def test_a_runner_without_memfd_is_seen(cluster, pool, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os\ndel os.memfd_create\n")

    def nap():
        assert not hasattr(os, "memfd_create")
        time.sleep(1000)

    pool.options(env={"PYTHONPATH": str(tmp_path)}).submit(nap)
    await_functions(cluster, [["nap"]])


def test_a_look_never_fails_a_read_in_c(cluster, pool, gate):
    def compute_and_read(library):
        """Mostly computes, but is in a read for a third of the time."""
        __import__(library)
        ticks = ["/bin/sh", "-c", "while read line; do /bin/sleep 0.01; echo; done"]
        counts = set()
        with subprocess.Popen(ticks, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as clock:
            (gate.directory / f"{os.getpid()}.pid").touch()
            while not gate.path.exists():
                until = time.monotonic() + 0.025
                while time.monotonic() < until:
                    pass
                os.write(clock.stdin.fileno(), b"\n")
                counts.add(ctypes.CDLL(None).read(clock.stdout.fileno(), ctypes.c_buffer(1), 1))
        return counts

    futures = [pool.submit(compute_and_read, library) for library in ("os", "readline")]
    wait_until(lambda: len(gate.pids()) == 2)
    for _ in range(8):
        cluster("stacks", "calls")
    gate.open()
    assert [future.result(60) for future in futures] == [{1}, {1}]
