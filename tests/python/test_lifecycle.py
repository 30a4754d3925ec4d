"""Cancels, shutdown, asyncio, and the end of the script."""

import asyncio
import concurrent.futures
import gc
import os
import signal
import textwrap
import weakref

import pytest

import sortie
from harness import alive, wait_until

HOLD = """
import os, sys, time, sortie

def hold(directory):
    open(f"{directory}/{os.getpid()}.pid", "w").close()
    time.sleep(600)
"""


def test_cancel_and_kill(gate, tmp_path):
    with sortie.Executor(1) as pool:
        running = pool.submit(gate.hold)
        waiting = pool.submit((tmp_path / "ran").touch)
        wait_until(lambda: gate.pids())
        assert not running.cancel()
        wait_until(running.running)
        assert not waiting.running()
        assert waiting.cancel() and waiting.cancelled()
        assert concurrent.futures.wait([waiting], timeout=0).done == {waiting}

        assert running.kill()
        with pytest.raises(concurrent.futures.CancelledError):
            running.result()
        wait_until(lambda: not alive(gate.pids()[0]))
        done = pool.submit(abs, -1)
        assert done.result() == 1
        assert not done.cancel() and not done.kill()
    assert not (tmp_path / "ran").exists()


def test_cancel_is_true_exactly_for_calls_that_never_run(pool, tmp_path):
    futures = [pool.submit(lambda n: (tmp_path / str(n)).touch(), n) for n in range(400)]
    canceled = {n for n in range(399, 200, -3) if futures[n].cancel()}
    canceled.update(map(futures.index, sortie.cancel(futures[::5])))
    concurrent.futures.wait(futures)
    assert {int(path.name) for path in tmp_path.iterdir()} == set(range(400)) - canceled
    assert {n for n, future in enumerate(futures) if future.cancelled()} == canceled


def test_many_futures_are_canceled_or_killed_in_one_request(gate, monkeypatch):
    monkeypatch.setattr("sortie._client.job.job._CANCEL_SECONDS", 120)
    with sortie.Executor(1) as pool:
        done = pool.submit(abs, -1)
        running = pool.submit(gate.hold, done.result())
        wait_until(gate.pids)
        waiting = [pool.submit(gate.hold) for _ in range(2000)]
        waiting.append(pool.submit(abs, waiting[0]))
        spared = pool.submit(gate.hold)
        with pytest.raises(TypeError, match=r"futures of a sortie\.Executor, not builtins\.int"):
            sortie.kill([spared, 1])

        first = next(pool._job.connection._request_ids)
        assert sortie.cancel([done, running, *waiting]) == waiting
        assert not spared.done()
        sortie.kill({done, running, spared})
        assert next(pool._job.connection._request_ids) == first + 3
        assert spared.cancelled()
    assert running.cancelled() and done.result() == 1


@pytest.mark.parametrize(
    "body",
    [
        "with sortie.Executor(1) as pool: pool.submit(hold, sys.argv[1]); {}['key']",
        "pool = sortie.Executor(1); pool.submit(hold, sys.argv[1]); {}['key']",
    ],
    ids=["in the block", "no block"],
)
def test_a_script_that_raised_says_what_it_waits_for(scripts, gate, body):
    handler = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    script = scripts.start(HOLD + handler + body, gate.directory)
    assert next(line for line in script.stderr if line.startswith("sortie: the program")) == (
        "sortie: the program raised KeyError('key'), and waits for the unfinished tasks "
        "of its executor (1); Ctrl-C ends them now\n"
    )
    wait_until(gate.pids)
    script.send_signal(signal.SIGINT)
    wait_until(lambda: not alive(gate.pids()[0]))


def test_callback_may_cancel_and_submit(pool, gate):
    blocked = pool.submit(abs, pool.submit(gate.hold, 1))
    outcome = concurrent.futures.Future()
    pool.submit(int).add_done_callback(
        lambda _: outcome.set_result((blocked.cancel(), pool.submit(abs, -2)))
    )
    canceled, submitted = outcome.result()
    assert canceled and submitted.result() == 2


def test_as_completed(pool, gate):
    slow, quick = pool.submit(gate.hold, "slow"), pool.submit(str, "quick")
    order = concurrent.futures.as_completed([slow, quick])
    assert next(order).result() == "quick"
    gate.open()
    assert next(order).result() == "slow"


def test_shutdown_cancels_only_what_has_not_started(gate):
    pool = sortie.Executor(2)
    futures = [pool.submit(gate.hold, n) for n in range(20)]
    wait_until(lambda: len(gate.pids()) == 2)
    pool.shutdown(wait=False, cancel_futures=True)
    wait_until(lambda: sum(future.cancelled() for future in futures) == 18)
    gate.open()
    pool.shutdown()
    assert [future.result() for future in futures if not future.cancelled()] == [0, 1]
    for refused in pool.submit, pool.map:
        with pytest.raises(RuntimeError, match="after shutdown"):
            refused(abs, [1])


def test_work_finishes_after_del(gate):
    pool = sortie.Executor(1)
    future = pool.options(retries=1).submit(gate.hold, 7)
    del pool
    gc.collect()
    gate.open()
    assert future.result() == 7
    wait_until(lambda: not alive(gate.pids()[0]))


def test_arguments_and_results_are_not_kept(pool):
    class Thing:
        def method(self, other):
            return Thing()

    thing, other = Thing(), Thing()
    references = [weakref.ref(thing), weakref.ref(other)]
    references.append(weakref.ref(pool.submit(thing.method, other).result()))
    results = pool.map(thing.method, range(3))
    references.append(weakref.ref(next(results)))
    del thing, other
    wait_until(lambda: not any(reference() for reference in references))


def test_bad_arguments():
    with pytest.raises(ValueError, match="max_workers must be greater than 0"):
        sortie.Executor(0)
    with pytest.raises(TypeError, match="initializer"):
        sortie.Executor(initializer=1)


def test_missing_program(monkeypatch, tmp_path):
    monkeypatch.setenv("SORTIE_BINARY", str(tmp_path / "nothing"))
    with pytest.raises(sortie.ClusterError, match="SORTIE_BINARY"):
        sortie.Executor()


def test_directory_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(sortie.ClusterError, match="file"):
        sortie.Executor(dir=tmp_path / "file" / "cluster")


def test_asyncio(gate):
    async def main():
        async with sortie.Executor(2) as pool:
            assert await asyncio.gather(pool.submit(abs, -1), pool.submit(abs, -2)) == [1, 2]
            assert await asyncio.get_running_loop().run_in_executor(pool, abs, -3) == 3
            with pytest.raises(ZeroDivisionError):
                await pool.submit(divmod, 1, 0)
            last = pool.submit(gate.hold, 4)
            asyncio.get_running_loop().call_soon(gate.open)  # leaving must not block the loop
        return last.result(timeout=0)

    assert asyncio.run(main()) == 4


def test_work_finishes_at_exit(scripts):
    text = """
        import sortie
        pool = sortie.Executor(1)
        pool.map(abs, range(10_000))
        pool.submit(divmod, 1, 0).add_done_callback(lambda f: print(type(f.exception()).__name__))
    """
    assert scripts.run(text) == "ZeroDivisionError\n"


@pytest.mark.parametrize(
    "body",
    [
        "with sortie.Executor(2) as pool: list(pool.map(hold, [sys.argv[1]] * 500))",
        "with sortie.Executor(2) as pool: [pool.submit(hold, sys.argv[1]) for _ in range(9)]",
        "pool = sortie.Executor(2); [pool.submit(hold, sys.argv[1]) for _ in 'ab'][0].result()",
        "import asyncio\n"
        "async def main():\n"
        "    async with sortie.Executor(2) as pool:\n"
        "        await asyncio.gather(*[pool.submit(hold, sys.argv[1]) for _ in range(9)])\n"
        "asyncio.run(main())",
    ],
    ids=["in the block", "leaving the block", "no block", "asyncio"],
)
def test_ctrl_c_ends_the_tasks(scripts, gate, body):
    handler = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    script = scripts.start(HOLD + handler + body, gate.directory)
    wait_until(lambda: len(gate.pids()) == 2)
    os.killpg(script.pid, signal.SIGINT)
    assert script.communicate(timeout=30)[1].endswith("KeyboardInterrupt\n")
    wait_until(lambda: not any(map(alive, gate.pids())))


CATCHING = """
try:
    [pool.submit(hold, sys.argv[1]) for _ in range(9)]
    time.sleep(99)
except KeyboardInterrupt:
    sys.exit(130)
"""
EXITS = {
    "in a with block": "with sortie.Executor(2) as pool:" + textwrap.indent(CATCHING, "    "),
    "with no block": "pool = sortie.Executor(2)" + CATCHING,
    "before a shutdown": "pool = sortie.Executor(2)" + CATCHING + "finally:\n    pool.shutdown()",
    "by a handler": "signal.signal(signal.SIGINT, lambda *_: sys.exit(130))\n"
    "with sortie.Executor(2) as pool:" + textwrap.indent(CATCHING, "    "),
    "by a handler, while it waits": "signal.signal(signal.SIGINT, lambda *_: sys.exit(130))\n"
    "with sortie.Executor(2) as pool: [pool.submit(hold, sys.argv[1]) for _ in range(9)]",
}


@pytest.mark.parametrize("exit", EXITS)
def test_ctrl_c_that_the_script_turns_into_an_exit_ends_the_tasks(scripts, gate, exit):
    handler = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    script = scripts.start(HOLD + handler + EXITS[exit], gate.directory)
    wait_until(lambda: len(gate.pids()) == 2)
    os.killpg(script.pid, signal.SIGINT)
    assert "Ctrl-C ends the unfinished tasks" in script.communicate(timeout=30)[1]
    assert script.returncode == 130
    wait_until(lambda: not any(map(alive, gate.pids())))


@pytest.mark.parametrize("work", ["submit(touch, done)", "map(touch, [done])"])
def test_work_that_is_submitted_after_a_ctrl_c_finishes_at_exit(scripts, tmp_path, work):
    scripts.run(f"""
        import os, pathlib, signal, sortie, threading, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        pool = sortie.Executor(1)
        try:
            os.killpg(0, signal.SIGINT)
            time.sleep(99)
        except KeyboardInterrupt:
            pass
        while any(thread.name == "sortie-interrupts" for thread in threading.enumerate()):
            time.sleep(0.01)
        touch, done = pathlib.Path.touch, pathlib.Path("done")
        pool.{work}
    """)
    assert (tmp_path / "done").exists()


def test_death_of_the_script_ends_the_tasks_despite_a_fork(scripts, gate):
    body = """
import ctypes
pool = sortie.Executor(1)
child = ctypes.PyDLL(None).fork()  # unlike os.fork, this leaves every descriptor open
if child == 0:
    ctypes.PyDLL(None).pause()
print(child, flush=True)
pool.submit(hold, sys.argv[1]).result()
"""
    script = scripts.start(HOLD + body, gate.directory)
    child = int(script.stdout.readline())
    try:
        wait_until(gate.pids)
        script.kill()
        wait_until(lambda: not alive(gate.pids()[0]))
    finally:
        os.kill(child, signal.SIGKILL)


def test_forked_child_leaves_the_executor_alone(scripts):
    text = """
        import os, sys, sortie
        with sortie.Executor(1) as pool:
            if os.fork() == 0:
                try:
                    pool.submit(int)
                except RuntimeError as error:
                    print(error)
                sys.exit()
            os.wait()
            print(pool.submit(abs, -1).result())
    """
    assert scripts.run(text).endswith("make a new one after fork\n1\n")


def test_death_of_the_bridge_fails_the_futures(gate):
    with sortie.Executor(1) as pool:
        future = pool.submit(gate.hold)
        wait_until(gate.pids)
        pool._job.connection.bridge._process.kill()
        with pytest.raises(sortie.ClusterError, match="ended unexpectedly"):
            future.result()
        with pytest.raises(concurrent.futures.BrokenExecutor):
            pool.submit(int)


def test_a_result_that_does_not_fit_in_memory_fails_the_futures(scripts):
    scripts.run("""
        import os, resource, time, sortie

        def flood():
            os.write(1, bytes(48 << 20))

        with sortie.Executor(local_cpus=2) as pool:
            pool.submit(int).result()
            size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (size + (8 << 20), resource.RLIM_INFINITY))
            futures = [pool.submit(time.sleep, 600), pool.submit(flood)]
            for future in futures:
                assert "MemoryError" in str(future.exception(20))
    """)


def test_a_script_whose_standard_streams_are_closed_gets_its_results(scripts):
    scripts.run("""
        import os, sortie

        os.close(0), os.close(1)
        with sortie.Executor(local_cpus=1) as pool:
            assert pool.submit(abs, -1).result(20) == 1
    """)
