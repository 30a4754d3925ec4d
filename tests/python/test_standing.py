"""Executors on a standing cluster."""

import contextlib
import os
import sys

import pytest

import sortie
from harness import wait_until


@pytest.fixture
def cluster(cluster):
    cluster("up", "--local-cpus", 3)
    return cluster


def large_files(cluster):
    count = 0
    for path in cluster.dir.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            count += path.stat().st_size >= 20_000_000
    return count


def test_detach_and_collect(cluster, scripts, gate):
    text = """
        import os, sys, time, sortie

        class Answer:
            value = 42

        def hold():
            while not os.path.exists(GATE):
                time.sleep(0.005)
            return Answer()

        GATE = sys.argv[2]
        with sortie.Executor(name="sweep", dir=sys.argv[1]) as pool:
            held = pool.submit(hold)
            pool.submit(lambda answer: answer.value + 1, held)
            pool.submit(bytes, 100_000).result()
            pool.submit(divmod, 1, 0)
            pool.options(ranks=1).submit(abs, -1)
            pool.shell("echo hello")
            pool.map(abs, [-1, -2])
            pool.map(abs, [-3, -4, -5], chunksize=2)
            pool.detach()
        assert isinstance(held.exception(), sortie.DetachedError)
    """
    scripts.run(text, cluster.dir, gate.path)
    scripts.run("import sys, sortie; sortie.collect('sweep', sys.argv[1])", cluster.dir)

    held, dependent, large, failed, ranks, shell, *mapped = sortie.collect("sweep", cluster.dir)
    assert not held.done()
    gate.open()
    assert (held.result().value, dependent.result()) == (42, 43)
    assert large.result() == bytes(100_000)
    assert isinstance(failed.exception(), ZeroDivisionError)
    assert ranks.result() == [1]
    assert shell.result().stdout == "hello\n"
    assert [future.result() for future in mapped] == [1, 2, [3, 4], [5]]
    assert sortie.collect("sweep", cluster.dir)[2].result() == bytes(100_000)


def test_collect_sees_a_retry(cluster, tmp_path):
    with sortie.Executor(name="again", dir=cluster.dir) as pool:
        assert pool.submit((tmp_path / "input").read_text).exception()
        pool.detach()
    (tmp_path / "input").write_text("mended")
    cluster("retry", "again")
    assert sortie.collect("again", cluster.dir)[0].result() == "mended"


def test_a_retry_has_its_large_argument_function_and_setup(cluster, tmp_path):
    argument, captured, initial = bytes(100_000), bytes(200_000), bytes(300_000)

    def measure(data):
        return (tmp_path / "input").read_text(), len(data), len(captured)

    with sortie.Executor(name="big", dir=cluster.dir, initializer=len, initargs=[initial]) as pool:
        assert isinstance(pool.submit(measure, argument).exception(), FileNotFoundError)
        pool.detach()
    (tmp_path / "input").write_text("mended")
    cluster("retry", "big")
    assert sortie.collect("big", cluster.dir)[0].result() == ("mended", 100_000, 200_000)


def test_logs_have_the_traceback_of_a_call(cluster):
    def fail():
        print("before", file=sys.stderr)
        raise ValueError("bad mesh")

    with sortie.Executor(dir=cluster.dir) as pool:
        failed, after = pool.submit(fail), pool.submit(int)
    assert failed.stderr.startswith("before\nTraceback (most recent call last):\n")
    assert "\nValueError: bad mesh\n" in failed.stderr
    assert cluster("logs", pool.job_id, 0).stderr == failed.stderr
    assert after.stderr == ""


def test_a_call_that_fits_no_worker_says_so_once_and_waits(cluster, scripts):
    text = """
        import sys, sortie
        print(sortie.Executor(dir=sys.argv[1]).options(cpus=64).submit(abs, -1).result())
    """
    script = scripts.start(text, cluster.dir)
    notice = next(line for line in script.stderr if "using the cluster" not in line)
    assert notice == f"sortie: job 1 waits: {cluster.json('status', 1)['reason']}\n"
    assert "64" in notice
    assert "`sortie update 1 --cpus N`" in script.stderr.readline()
    cluster.add_worker("--cpus", 64)
    assert (script.stdout.read(), script.stderr.read()) == ("1\n", "")


def test_a_call_stuck_on_its_output_file_can_be_killed(cluster, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    with sortie.Executor(dir=cluster.dir) as pool:
        future = pool.options(stdout="fifo").submit(int)
        wait_until(future.running)
        future.kill()
        wait_until(future.cancelled)


def test_collect_names_what_is_missing(cluster, tmp_path):
    with pytest.raises(sortie.ClusterError, match="unheard-of"):
        sortie.collect("unheard-of", cluster.dir)
    with pytest.raises(sortie.ClusterError, match="sortie up"):
        sortie.collect("sweep", tmp_path)


def test_detach_needs_a_name_and_a_standing_cluster(pool):
    with pytest.raises(ValueError, match="name="):
        pool.detach()
    with sortie.Executor(1, name="local") as named:
        with pytest.raises(sortie.ClusterError, match="sortie up"):
            named.detach()
        assert named.submit(abs, -1).result() == 1


def test_calls_end_with_their_script(cluster, scripts):
    text = """
        import sys, time, sortie
        sortie.Executor(name="mortal", dir=sys.argv[1]).submit(time.sleep, 600)
        print(flush=True)
    """
    script = scripts.start(text, cluster.dir)
    script.stdout.readline()
    wait_until(lambda: cluster.json("status", "mortal")["counts"]["running"])
    script.kill()
    wait_until(lambda: cluster.json("status", "mortal")["state"] == "canceled", seconds=15)


def test_cancel_from_outside_reaches_the_futures(cluster, gate):
    with sortie.Executor(dir=cluster.dir) as pool:
        future = pool.submit(gate.hold)
        wait_until(gate.pids)
        cluster("cancel", pool.job_id)
        assert future.exception().cause == "canceled"
        with pytest.raises(sortie.ClusterError, match="no more tasks"):
            pool.submit(int).result()


def test_large_values_are_stored_once_and_dropped(cluster, gate):
    data = bytes(20_000_000)
    with sortie.Executor(dir=cluster.dir) as pool:
        held = pool.submit(gate.hold)
        futures = [pool.submit(lambda data, _: len(data), data, held) for _ in range(4)]
        pool.workers()  # a round trip, after the uploads
        assert large_files(cluster) == 1
        gate.open()
        assert [future.result() for future in futures] == 4 * [len(data)]

        # An argument that was used once goes when its call has ended and another has come.
        for other in (b"a", b"b", b"c"):
            assert pool.submit(len, other * len(data)).result() == len(data)
        wait_until(lambda: large_files(cluster) == 2)

        future = pool.options(lost_retries=0).submit(bytes, len(data))  # so it is stored first
        assert future.result() == data
        assert large_files(cluster) == 3
        del future
        wait_until(lambda: large_files(cluster) == 2)
    assert large_files(cluster) == 0
    assert cluster.json("status", pool.job_id)["state"] == "done"


def test_futures_ride_through_a_restart(cluster, gate):
    with sortie.Executor(dir=cluster.dir) as pool:
        before = pool.submit(gate.hold, 1)
        wait_until(gate.pids)
        cluster.kill_server()
        during = pool.submit(lambda x: x + 1, before)
        cluster("up")
        gate.open()
        assert (before.result(), during.result()) == (1, 2)
    assert len(gate.pids()) == 1


def test_cancel_does_not_wait_for_a_server_that_is_away(cluster, gate, monkeypatch):
    with sortie.Executor(dir=cluster.dir) as pool:
        held = pool.submit(gate.hold)
        first, *others = [pool.submit(id, held) for _ in range(4)]
        pool.workers()
        cluster.kill_server()
        monkeypatch.setattr("sortie._client.job.job._CANCEL_SECONDS", 0.05)
        assert not first.cancel()
        monkeypatch.setattr("sortie._client.job.job._CANCEL_SECONDS", 600)
        assert not any(future.cancel() for future in others)
        cluster("up")
        wait_until(lambda: all(future.cancelled() for future in (first, *others)))
        gate.open()


def test_kill_ends_every_task_of_an_executor(cluster, gate):
    pool = sortie.Executor(1, dir=cluster.dir)
    futures = [pool.submit(gate.hold) for _ in range(2)]
    wait_until(gate.pids)
    pool.kill()
    assert all(future.cancelled() for future in futures)
    wait_until(lambda: cluster.json("status", pool.job_id)["state"] == "canceled")
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(int)


@pytest.mark.parametrize("place", ["argument", "function"])
def test_a_damaged_argument_or_function_fails_its_call(cluster, gate, place):
    data = b"a" * (1 << 20)
    with sortie.Executor(dir=cluster.dir) as pool:
        held = pool.submit(gate.hold)
        if place == "argument":
            future = pool.submit(lambda _, given: given.count(b"a"), held, data)
        else:
            future = pool.submit(lambda _: data.count(b"a"), held)
        pool.workers()  # a round trip, after which the server has the call
        (blob,) = [path for path in cluster.dir.glob("blobs/*/sent-*") if data in path.read_bytes()]
        blob.write_bytes(blob.read_bytes().replace(data, b"b" + data[1:]))
        gate.open()
        with pytest.raises(sortie.TaskError, match="has changed since it was written"):
            future.result()


def test_an_array_that_many_calls_take_is_stored_once(cluster, gate):
    data = bytearray(1 << 20)
    with sortie.Executor(dir=cluster.dir) as pool:
        held, futures = pool.submit(gate.hold), []
        for _ in range(3):
            futures.append(pool.submit(lambda _, given: len(given), held, data))
            pool.workers()
        assert len(list(cluster.dir.glob("blobs/*/sent-*"))) == 1
        gate.open()
        assert [future.result() for future in futures] == [len(data)] * 3
