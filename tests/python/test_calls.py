"""Calls, their output, their options and their failures."""

import asyncio
import collections
import concurrent.futures
import datetime
import os
import signal
import subprocess
import sys
import threading
import time
import traceback

import numpy
import pytest

import sortie
from harness import wait_until


def test_call_runs_in_another_process(pool):
    future = pool.submit(os.getpid)
    assert isinstance(future, concurrent.futures.Future)
    assert future.result() != os.getpid()


def test_keywords_named_fn_and_self_reach_the_callable(pool):
    future = pool.submit(lambda *args, **kwargs: (args, kwargs), 1, fn=2, self=3)
    assert future.result() == ((1,), {"fn": 2, "self": 3})


def test_calls_from_many_threads_get_their_own_results(pool):
    def submit_many(base):
        futures = [pool.submit(pow, base, n, 1009) for n in range(500)]
        return [future.result() for future in futures]

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        results = list(threads.map(submit_many, range(2, 6)))
    assert results == [[pow(base, n, 1009) for n in range(500)] for base in range(2, 6)]


def test_async_function_is_run(pool):
    async def double(x):
        await asyncio.sleep(0)
        return 2 * x

    assert pool.submit(double, 4).result() == 8
    assert list(pool.map(double, range(3))) == [0, 2, 4]


def test_each_call_has_its_own_output(pool):
    def talk(n):
        print("out", n)
        os.write(2, b"err %d \xff" % n)

    futures = [pool.submit(talk, n) for n in range(20)]
    concurrent.futures.wait(futures)
    assert [(f.stdout, f.stderr) for f in futures] == [
        (f"out {n}\n", f"err {n} \ufffd") for n in range(20)
    ]


def test_long_output_arrives_whole(pool):
    future = pool.submit(lambda: print("x" * 3_000_000))
    future.result()
    assert future.stdout == "x" * 3_000_000 + "\n"


def test_large_values_travel_both_ways(pool):
    array = numpy.arange(3_000_000)
    doubled = pool.submit(numpy.multiply, array, 2)
    assert pool.submit(numpy.sum, doubled).result() == 2 * array.sum()
    assert numpy.array_equal(doubled.result(), 2 * array)
    assert doubled.result().flags.writeable
    assert len(pool.submit(bytes, 200_000_000).result()) == 200_000_000


def test_exception_keeps_its_type_and_shows_the_remote_traceback(pool):
    def fail():
        raise KeyError("mesh", 3)  # the failing line

    with pytest.raises(KeyError) as caught:
        pool.submit(fail).result()
    assert caught.value.args == ("mesh", 3)
    shown = "".join(traceback.format_exception(caught.type, caught.value, caught.tb))
    assert "# the failing line" in shown
    assert os.uname().nodename in shown
    assert "payload.py" not in shown


def test_exception_with_its_own_constructor_is_rebuilt(pool):
    class Diverged(Exception):
        def __init__(self, step, residual=0):
            super().__init__(f"diverged at step {step}")
            self.residual = residual

    class Locked(Exception):
        def __init__(self, a, b):
            super().__init__(a + b)
            self.lock = threading.Lock()

    def throw(cls, *args):
        raise cls(*args)

    error = pool.submit(throw, Diverged, 7, 1.5).exception()
    assert (type(error), str(error), error.residual) == (Diverged, "diverged at step 7", 1.5)
    error = pool.submit(throw, Locked, "no", " luck").exception()
    assert (type(error), str(error)) == (Locked, "no luck")


def test_exception_of_a_module_that_only_the_runner_has(pool, tmp_path):
    (tmp_path / "only_there.py").write_text("class Odd(Exception): pass")

    def fail():
        sys.path.append(str(tmp_path))
        raise __import__("only_there").Odd("the message")

    error = pool.submit(fail).exception()
    assert isinstance(error, sortie.RemoteError)
    assert "Odd: the message" in str(error)
    assert "in fail" in str(error.__cause__)


def test_faults_fail_only_their_own_futures(pool):
    class Unloadable:
        def __reduce__(self):
            return int, ("not a number",)

    def crash():
        print("last words", file=sys.stderr, flush=True)
        os.kill(os.getpid(), signal.SIGSEGV)

    before = [pool.submit(abs, -n) for n in range(50)]
    faults = [
        (pool.submit(id, threading.Lock()), TypeError, "pickle"),
        (pool.submit(threading.Lock), TypeError, "pickle"),
        (pool.submit(id, Unloadable()), ValueError, "not a number"),
        (pool.submit(Unloadable), ValueError, "not a number"),
        (pool.submit(sys.exit, 3), SystemExit, "3"),
        (pool.submit(lambda: pool), TypeError, "inside the task"),
        (pool.submit(crash), sortie.TaskError, "last words"),
        (pool.submit(os._exit, 0), sortie.TaskError, ""),
    ]
    after = [pool.submit(abs, -n) for n in range(50)]
    for future, kind, words in faults:
        assert isinstance(future.exception(), kind)
        assert words in str(future.exception())
    assert faults[6][0].exception().exit_code == 128 + signal.SIGSEGV
    assert [future.result() for future in before + after] == 2 * list(range(50))


def test_options_reach_the_task_and_add_up(pool, tmp_path):
    def look():
        return os.environ["SORTIE_CPUS"], os.environ["A"], os.environ["B"], os.getcwd()

    wide = pool.options(cpus=2, env={"A": 1, "B": "old"}, time=datetime.timedelta(minutes=1))
    view = wide.options(env={"B": "a b"}, cwd=tmp_path)
    assert view.submit(look).result() == ("2", "1", "a b", str(tmp_path))
    assert view.options(cpus=None).submit(look).result()[0] == "1"
    assert pool.submit(os.getenv, "A").result() is None


@pytest.mark.parametrize(
    ("flags", "kind", "words"),
    [
        ({"rank": 2}, ValueError, "did you mean ranks"),
        ({"mem": 4}, ValueError, "unit"),
        ({"ranks": 2, "cpus": 2}, ValueError, "cpus_per_rank"),
        ({"cpus": [1]}, TypeError, "cpus takes"),
        ({"time": -1}, ValueError, "time"),
    ],
)
def test_bad_option_is_refused_at_once(pool, flags, kind, words):
    with pytest.raises(kind, match=words):
        pool.options(**flags)


def test_time_limit(pool):
    error = pool.options(time=0.2).submit(time.sleep, 60).exception()
    assert isinstance(error, sortie.TaskError)
    assert error.cause == "timed_out"


def test_call_that_fits_nowhere_fails_alone(pool):
    with pytest.raises(sortie.TaskError, match="core"):
        pool.options(cpus=999).submit(int).result()
    assert pool.submit(int).result() == 0


def test_retries(pool):
    def flaky():
        if os.environ["SORTIE_ATTEMPT"] != "3":
            raise OSError("not yet")
        return "at last"

    assert pool.options(retries=2).submit(flaky).result() == "at last"


def test_max_running_counts_all_the_calls_of_a_view(pool, tmp_path):
    def alone():
        (tmp_path / "taken").mkdir()
        sum(range(500_000))
        (tmp_path / "taken").rmdir()

    single = pool.options(max_running=1)
    for future in [single.submit(alone) for _ in range(6)]:
        future.result()


def test_call_is_skipped_if_what_it_creates_exists(pool, tmp_path):
    (tmp_path / "old").touch()
    skipped = pool.options(creates=[tmp_path, tmp_path / "old"]).submit(lambda: 1 / 0)
    passed_on = pool.submit(lambda value: (value, isinstance(value, sortie.Skipped)), skipped)
    assert isinstance(skipped.result(), sortie.Skipped)
    assert [type(each) for each in passed_on.result()] == [sortie.Skipped, bool]
    assert passed_on.result()[1]
    with pytest.raises(TypeError, match="the call was skipped"):
        bool(skipped.result())

    made = pool.options(creates=tmp_path / "new").submit((tmp_path / "new").touch)
    assert made.result() is None


def test_shell(pool):
    text = "echo out {index}; echo err >&2; exit 3"
    process = pool.shell(text).result()
    assert isinstance(process, subprocess.CompletedProcess)
    assert (process.args, process.returncode) == (text, 3)
    assert (process.stdout, process.stderr) == ("out {index}\n", "err\n")
    assert pool.shell(["printf", "%s", "a $(b) 'c"]).result().stdout == "a $(b) 'c"
    assert pool.shell("true").result().returncode == 0
    with pytest.raises(ValueError, match="script"):
        pool.shell("x" * 200_000)


def test_workers(pool):
    pool.submit(int).result()
    assert [worker["cpus"] for worker in pool.workers()] == [4]


def test_a_node_does_not_keep_every_function(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    def closure(number):
        data = bytes([number]) * (1 << 20)
        return lambda: data[-1]

    with sortie.Executor(local_cpus=1) as pool:
        for number in range(40):
            assert pool.submit(closure(number)).result() == number
        # The script keeps up to 32 large functions for later calls, and then starts afresh.
        wait_until(lambda: len(list(tmp_path.glob("sortie-worker-*/values/*"))) in range(8, 12))
        assert pool.submit(closure(0)).result() == 0


def test_a_python_that_cannot_start_is_not_tried_for_each_call(tmp_path, monkeypatch):
    python = tmp_path / "python"
    python.write_text(f"#!/bin/sh\necho >> {tmp_path}/starts; echo no libpython >&2; exit 1\n")
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    with sortie.Executor(2) as pool:
        futures = [pool.submit(int) for _ in range(20)]
    (reason,) = {future.exception().reason for future in futures}
    assert reason.startswith(f"{python} did not start: no libpython")
    assert (tmp_path / "starts").read_text() == "\n"


def test_calls_that_are_collected_together_keep_their_own_times(cluster):
    cluster("up", "--local-cpus", 1)
    with sortie.Executor(dir=cluster.dir) as pool:
        for _ in range(100):
            pool.submit(time.sleep, 0.005)
    for task in cluster.json("tasks", pool.job_id):
        started, ended = map(datetime.datetime.fromisoformat, (task["started"], task["ended"]))
        assert ended - started >= datetime.timedelta(milliseconds=4)


def test_a_call_that_fakes_the_clock_takes_no_time_from_the_next(cluster):
    def frozen():
        sys.modules["_sortie.runner"].time_ns = lambda: 0  # as freezegun does in every module
        time.sleep(0.005)

    cluster("up", "--local-cpus", 1)
    with sortie.Executor(dir=cluster.dir) as pool:
        for _ in range(100):
            pool.submit(frozen)
    tasks, at = cluster.json("tasks", pool.job_id), datetime.datetime.fromisoformat
    assert sum((at(task["ended"]) - at(task["started"])).total_seconds() for task in tasks) > 0.25


def test_a_call_over_its_memory_gets_sigterm_first(pool):
    def hog():
        held = b"x" * (256 << 20)
        time.sleep(600)
        return len(held)

    with pytest.raises(sortie.TaskError, match="over its limit of 100M") as failure:
        pool.options(mem="100M").submit(hog).result()
    assert (failure.value.cause, failure.value.exit_code) == ("memory", 128 + signal.SIGTERM)


def test_max_running_holds_for_the_views_that_are_made_from_a_view(pool, tmp_path):
    def alone():
        (tmp_path / "taken").mkdir()
        time.sleep(0.05)
        (tmp_path / "taken").rmdir()

    capped = pool.options(max_running=1)
    futures = [capped.options(mem=f"{size}M").submit(alone) for size in range(100, 106)]
    command = capped.options(name="shell").shell(
        f"cd {tmp_path}; mkdir taken; sleep 0.05; rmdir taken"
    )
    assert [future.result() for future in futures] == [None] * 6
    assert command.result().returncode == 0


def test_a_derived_view_may_lift_max_running(pool, gate):
    capped = pool.options(max_running=1)
    capped.submit(gate.hold)
    wait_until(gate.pids)
    assert capped.options(max_running=None).submit(abs, -1).result() == 1


@pytest.mark.parametrize("most", [1, 3])
def test_max_tasks_per_child(most):
    with sortie.Executor(2, max_tasks_per_child=most) as pool:
        pids = [future.result() for future in [pool.submit(os.getpid) for _ in range(30)]]
        pids += pool.map(lambda _: os.getpid(), range(30))
    assert max(collections.Counter(pids).values()) == most
