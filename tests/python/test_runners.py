"""How the processes that run calls start: side by side, alike, and in any directory."""

import os
import subprocess
import sys

import pytest

import sortie
from harness import alive, lines, wait_until


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Gives the names in the folders that workers keep for their jobs."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return lambda: {path.name for path in tmp_path.glob("sortie-worker-*/*/*")}


@pytest.fixture
def held_python(tmp_path, gate):
    """An interpreter that notes its pid and $KEY in `starts`, and with $HOLD waits for the gate."""
    python = tmp_path / "python"
    python.write_text(
        f"""#!/bin/sh
echo $$ $KEY >>{tmp_path}/starts
while [ -n "$HOLD" ] && [ ! -e {gate.path} ]; do sleep 0.01; done
[ "$KEY" != broken ] && exec {sys.executable} "$@"
"""
    )
    python.chmod(0o755)
    return python


def started(python):
    return [line.split() for line in lines(python.with_name("starts"))]


def test_interpreters_start_side_by_side_and_once_for_each_environment(held_python, gate):
    with sortie.Executor(local_cpus=7, python=held_python) as pool:
        try:
            held = [
                pool.options(env={"KEY": key, "HOLD": "1"}).submit(os.getenv, "KEY")
                for key in "abcabc"
            ]
            wait_until(lambda: len(started(held_python)) >= 3)
            assert pool.options(env={"KEY": "d"}).submit(os.getenv, "KEY").result(60) == "d"
        finally:
            gate.open()
        assert [future.result() for future in held] == list("abcabc")
    assert sorted(key for _, key in started(held_python)) == list("abcd")


@pytest.mark.parametrize("killed", [0, 1], ids=["starter", "waiter"])
def test_killing_a_call_whose_interpreter_is_starting_spares_the_other(held_python, gate, killed):
    with sortie.Executor(local_cpus=2, python=held_python) as pool:
        try:
            held = pool.options(env={"KEY": "a", "HOLD": "1"})
            futures = [held.submit(abs, -1)]
            wait_until(lambda: started(held_python))
            futures.append(held.submit(abs, -1))
            wait_until(futures[1].running)
            assert futures.pop(killed).kill()
            # There is a core for this only once the killed call has let go of its own.
            assert pool.shell("true").result(60).returncode == 0
        finally:
            gate.open()
        assert futures[0].result() == 1


def test_few_interpreters_stay_and_none_leaves_a_folder(scratch, held_python):
    with sortie.Executor(local_cpus=4, python=held_python) as pool:
        keys = [*map(str, range(20)), "broken"]
        futures = [pool.options(env={"KEY": key}).submit(os.getenv, "KEY") for key in keys]
        assert [future.result() for future in futures[:-1]] == keys[:-1]
        assert "did not start" in str(futures[-1].exception())
        wait_until(lambda: sum(alive(int(pid)) for pid, _ in started(held_python)) == 8)
        assert {name.isdigit() for name in scratch()} == {True}  # the store numbers its files


def test_a_runner_returns_a_large_value_after_its_parent_has_gone(held_python, gate):
    with sortie.Executor(local_cpus=2, python=held_python) as pool:
        try:
            first = pool.options(env={"KEY": "first"}).submit(gate.hold, bytes(100_000))
            wait_until(gate.pids)
            for key in range(8):
                pool.options(env={"KEY": key}).submit(int).result()
            wait_until(lambda: not alive(int(started(held_python)[0][0])))
        finally:
            gate.open()
        assert first.result() == bytes(100_000)


def test_a_variable_that_a_rank_sets_before_it_imports_numpy_has_its_effect(pool):
    def call(setting):
        if setting:
            os.environ["NUMPY_MADVISE_HUGEPAGE"] = setting
        import numpy

        return numpy._core.multiarray._get_madvise_hugepage()

    ranks = pool.options(ranks=2)
    settings = [None, None, None, "0", "1", "0"]
    seen = [ranks.submit(call, setting).result() for setting in settings]
    assert seen[3:] == [[False, False], [True, True], [False, False]]


def hashes(pool):
    """Gives the hashes of one string in interpreters that started apart."""
    futures = [pool.options(env={"KEY": key}).submit(hash, "name") for key in range(3)]
    ranks = pool.options(ranks=2).submit(hash, "name")
    return {future.result() for future in futures} | set(ranks.result())


def test_the_calls_of_an_executor_hash_alike_and_those_of_another_do_not(monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    with sortie.Executor(local_workers=2, local_cpus=1) as pool:
        first = hashes(pool)
    with sortie.Executor(local_cpus=2) as pool:
        second = hashes(pool)
    assert len(first) == len(second) == 1
    assert first != second


def test_the_users_hash_seed_wins(monkeypatch):
    def with_seed(seed):
        command = [sys.executable, "-c", "print(hash('name'))"]
        env = {**os.environ, "PYTHONHASHSEED": str(seed)}
        return int(subprocess.check_output(command, env=env))

    monkeypatch.setenv("PYTHONHASHSEED", "7")
    with sortie.Executor(local_cpus=2) as pool:
        assert hashes(pool) == {with_seed(7)}
        own = pool.options(env={"PYTHONHASHSEED": 0})
        assert own.submit(hash, "name").result() == with_seed(0)


@pytest.mark.parametrize("which", ["own", "oldest", "newest"])
def test_files_in_the_tasks_directory_hide_no_standard_module(which, pythons, scripts, tmp_path):
    (tmp_path / "package").mkdir()
    for name in ("types", "__future__", "importlib", "warnings", "linecache", "json", "socket"):
        (tmp_path / "package" / f"{name}.py").write_text("import os; os._exit(3)")
    text = """
        import sortie

        with sortie.Executor(1) as pool:
            print(pool.options(cwd="package").submit(abs, -1).result())
    """
    assert scripts.run(text, python=sys.executable if which == "own" else pythons(which)) == "1\n"


def test_a_call_whose_output_hangs_after_a_slow_start_runs_out_of_time(tmp_path, monkeypatch):
    """The wait for the file ends by the attempt's clock, before the call's own limit has passed."""
    (tmp_path / "sitecustomize.py").write_text("import time; time.sleep(0.5)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    os.mkfifo(tmp_path / "out")
    with open(os.open(tmp_path / "out", os.O_RDWR | os.O_NONBLOCK), "wb", buffering=0) as fifo:
        while fifo.write(bytes(4096)):
            pass
        with sortie.Executor(dir=tmp_path / "cluster", local_cpus=1) as pool:
            call = pool.options(stdout=tmp_path / "out", time=3.5, lost_retries=0).submit(print)
            with pytest.raises(sortie.TaskError, match=r"time limit.*out did not answer"):
                call.result()
