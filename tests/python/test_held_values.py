"""Futures whose large values stay on the cluster until the script wants them."""

import asyncio
import concurrent.futures
import gc
import os
import signal
import threading
import weakref

import numpy as np
import pytest

import sortie
from harness import lines, wait_until

MB = 1 << 20


def block(n):
    return bytes([n]) * MB


def finished(pool, count):
    """Returns futures that are done, and whose values have not been fetched."""
    futures = [pool.submit(lambda n: bytes([n]) * MB, n) for n in range(count)]
    concurrent.futures.wait(futures)
    assert all("bytes on the cluster" in repr(future) for future in futures)
    return futures


@pytest.fixture
def fetches(monkeypatch):
    """Lists the ordinals of the values that the script asks the bridge for."""
    from sortie._client.job.connection import Connection

    asked, request = [], Connection.request

    def note(self, kind, *args, **fields):
        asked.extend([fields["ordinal"]] if kind == "fetch" else [])
        return request(self, kind, *args, **fields)

    monkeypatch.setattr(Connection, "request", note)
    return asked


def test_a_done_future_gives_its_value_however_it_is_asked(pool, fetches):
    futures = finished(pool, 6)
    assert not fetches
    assert futures[5].result(timeout=0) == block(5)
    assert futures[5].result() is futures[5].result()
    assert futures[4].exception(timeout=0) is None
    seen = []
    futures[3].add_done_callback(lambda future: seen.append(future.result()))
    assert seen == [block(3)]

    async def main():
        return await futures[2], await asyncio.wrap_future(futures[1])

    assert asyncio.run(main()) == (block(2), block(1))
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        values = list(threads.map(lambda _: futures[0].result(), range(8)))
    assert values[0] == block(0) and all(value is values[0] for value in values)


def test_a_loop_reads_ahead_but_not_into_the_links_of_chains(pool, fetches):
    links = [pool.submit(np.ones, MB // 8)]
    for _ in range(20):
        links.append(pool.submit(np.add, links[-1], 1))
    ends = [pool.submit(np.add, links[-1], n) for n in range(12)]
    links += [pool.submit(np.add, links[-1], 1)]
    concurrent.futures.wait([*ends, pool.submit(len, links[-1])])
    assert ends[0].result()[0] == 21
    assert len(fetches) == 1
    assert [end.result()[0] for end in ends[1:5]] == [22, 23, 24, 25]
    assert sorted(fetches) == [end._ordinal for end in ends]


def test_a_value_that_cannot_be_unpickled_fails_its_future(pool, gate):
    class Broken:
        def __reduce__(self):
            return divmod, (1, 0)

    def broken(_=None):
        return bytes(MB), Broken()

    unread = pool.submit(broken)
    concurrent.futures.wait([unread])
    assert isinstance(unread.exception(), ZeroDivisionError)
    with pytest.raises(ZeroDivisionError):
        unread.result()

    endless, first = pool.submit(gate.hold), pool.submit(broken)
    done, _ = concurrent.futures.wait([endless, first], 60, concurrent.futures.FIRST_EXCEPTION)
    assert done == {first}


def test_callbacks_get_values_in_order_on_one_thread(pool, gate):
    earlier, held, seen = finished(pool, 1)[0], pool.submit(gate.hold, 0), []

    def note(future):
        seen.append((threading.get_ident(), future.result()[0], len(earlier.result())))

    chain = pool.submit(lambda n: bytes([n]) * MB, held)
    for _ in range(8):
        chain.add_done_callback(note)
        chain = pool.submit(lambda data: bytes([data[0] + 1]) * MB, chain)
    gate.open()
    concurrent.futures.wait([chain])
    assert seen == [(seen[0][0], n, MB) for n in range(8)]


def test_an_unfinished_input_is_freed_unless_something_still_needs_it(pool, gate):
    held, seen = pool.submit(gate.hold), []
    dropped, watched, kept = (pool.submit(lambda _: bytes(MB), held) for _ in range(3))
    total = pool.submit(lambda *blocks: sum(map(len, blocks)), dropped, watched, kept)
    pool.workers()  # a round trip, after the calls
    watched.add_done_callback(seen.append)
    dropped, watched = weakref.ref(dropped), weakref.ref(watched)
    assert dropped() is None
    order = concurrent.futures.as_completed([kept])
    gate.open()
    assert next(order) is kept
    assert total.result() == 3 * MB
    assert seen == [watched()] and seen[0].result() == bytes(MB)


@pytest.mark.parametrize("end", ["shutdown", "kill", "collection", "outside cancel", "detach"])
def test_done_futures_keep_their_values_however_the_executor_ends(cluster, gate, fetches, end):
    cluster("up", "--local-cpus", 2)
    pool = sortie.Executor(dir=cluster.dir, name="job" if end == "detach" else None)
    futures = finished(pool, 4)[:3]
    ended, unfinished = pool._job.ended, pool.submit(gate.hold)
    wait_until(gate.pids)
    if end == "outside cancel":
        cluster("cancel", pool.job_id)
        assert unfinished.exception().cause == "canceled"
        assert isinstance(pool.submit(int).exception(), sortie.ClusterError)
    elif end in ("kill", "detach"):
        getattr(pool, end)()
    elif end == "shutdown":
        pool.shutdown(wait=False)
    del pool
    gc.collect()
    gate.open()
    ended.result(60)
    cluster("down")
    assert [future.result(0) for future in futures] == list(map(block, range(3)))
    assert sorted(fetches) == [0, 1, 2]


def test_ctrl_c_a_fork_and_an_exit_function_find_the_values(scripts):
    said = scripts.run("""
        import atexit
        atexit.register(lambda: print(len(at_exit.result())))
        import concurrent.futures, os, sortie

        def finished(pool):
            future = pool.submit(bytes, 1 << 20)
            concurrent.futures.wait([future])
            assert "on the cluster" in repr(future)
            return future

        try:
            with sortie.Executor(1) as pool:
                interrupted = finished(pool)
                raise KeyboardInterrupt
        except KeyboardInterrupt:
            print(len(interrupted.result()), flush=True)

        pool = sortie.Executor(1)
        forked = finished(pool)
        if os.fork() == 0:
            print(len(forked.result()), flush=True)
            os._exit(0)
        os.wait()
        at_exit = finished(pool)
    """)
    assert said.split() == [str(MB)] * 3


def test_a_wait_for_a_value_survives_ctrl_c_and_at_the_end_can_be_given_up(cluster, scripts):
    cluster("up", "--local-workers", 0)
    cluster.add_worker("--cpus", 1)
    text = """
        import concurrent.futures, os, signal, sys, time, sortie
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def await_file(name):
            while not os.path.exists(name):
                time.sleep(0.01)

        pool = sortie.Executor(dir=sys.argv[1])
        unread, read = (pool.submit(bytes, 1 << 20) for _ in range(2))
        concurrent.futures.wait([unread, read])
        print("done", flush=True)
        await_file("read")
        try:
            read.result()
        except KeyboardInterrupt:
            print("interrupted", flush=True)
        print(len(read.result()), flush=True)
        await_file("end")
        try:
            pool.shutdown()
        except KeyboardInterrupt:
            print(unread.exception(), flush=True)
    """
    script = scripts.start(text, cluster.dir)

    def interrupt_without_server(step, notice):
        cluster.kill_server()
        (scripts.directory / step).touch()
        assert any(notice in line for line in script.stderr)
        os.kill(script.pid, signal.SIGINT)
        return script.stdout.readline()

    assert script.stdout.readline() == "done\n"
    assert interrupt_without_server("read", "waiting for the server") == "interrupted\n"
    cluster("up")
    assert script.stdout.readline() == f"{MB}\n"
    assert "its executor was stopped" in interrupt_without_server("end", "Ctrl-C gives up")
    assert script.wait(60) == 0


def test_a_done_future_gives_its_value_after_sortie_down(cluster):
    cluster("up", "--local-cpus", 1)
    with sortie.Executor(dir=cluster.dir) as pool:
        (future,) = finished(pool, 1)
        cluster("down")
        assert future.result() == block(0)
        cluster("up")


def test_a_file_that_its_worker_has_moved_is_asked_for_again(pool, monkeypatch):
    from sortie._client.job import held

    pickles_of = held._pickles_of

    def moved(reply):
        return [each + "-moved" if isinstance(each, str) else each for each in pickles_of(reply)]

    (future,) = finished(pool, 1)
    monkeypatch.setattr(held, "_pickles_of", moved)
    assert future.result() == block(0)


def test_a_value_that_is_lost_before_it_is_read_is_made_again(cluster, tmp_path):
    def make():
        with open(tmp_path / "runs", "a") as runs:
            print(file=runs)
        return os.urandom(MB)

    cluster("up", "--local-workers", 0)
    _, first = cluster.add_worker("--cpus", 1)
    with sortie.Executor(dir=cluster.dir) as pool:
        unread, at_the_end = pool.submit(make), pool.submit(make)
        concurrent.futures.wait([unread, at_the_end])
        os.kill(first["pid"], signal.SIGKILL)
        cluster.add_worker("--cpus", 1)
        assert pool.submit(lambda data: data, unread).result() == unread.result()
    assert len(at_the_end.result(0)) == MB
    assert len(lines(tmp_path / "runs")) == 4


@pytest.mark.parametrize("moment", ["fetching", "unpickling"])
def test_a_signal_handler_gets_the_value_that_the_script_is_reading(scripts, moment):
    said = scripts.run(f"""
        import concurrent.futures, signal, sortie
        from sortie._client.job.held import HeldValue

        def interrupt(at, value=None):
            if at == {moment!r} and not seen:
                seen.append("begun")
                signal.raise_signal(signal.SIGUSR1)
            return value

        def arrive(data):
            return interrupt("unpickling", [data])

        class Value:
            def __reduce__(self):
                return eval, ("__import__('__main__').arrive(data)", dict(data=bytes(1 << 20)))

        seen, ask = [], HeldValue.ask
        HeldValue.ask = lambda self: interrupt("fetching", ask(self))
        signal.signal(signal.SIGUSR1, lambda *_: seen.append(future.result()))
        with sortie.Executor(1) as pool:
            future = pool.submit(Value)
            concurrent.futures.wait([future])
            value = future.result()
        print(value == [bytes(1 << 20)], seen[1] is value)
    """)
    assert said.split() == ["True", "True"]


@pytest.mark.parametrize("way", ["as paths", "as bytes", "with a full disk"])
def test_values_beyond_a_budget_wait_in_a_file_after_a_fork_and_the_end(scripts, way):
    said = scripts.run(f"""
        import atexit
        atexit.register(lambda: print(table.result().sum(), futures[-1].result()[1].sum()))
        import concurrent.futures, os, numpy as np, sortie
        from sortie._client.job import held, set_aside

        def finished(first):
            made = [pool.submit(lambda n: (n, np.full(1 << 17, n)), first + n) for n in range(3)]
            concurrent.futures.wait(made)
            return made

        held._UNASKED_BYTES, set_aside._FILE_BYTES = 3 << 19, 2 << 20
        if {way == "with a full disk"}:
            os.fstatvfs = lambda _: os.statvfs_result([4096] * 2 + [0] * 8)
        with sortie.Executor(1) as pool:
            pool._job.held.copies_all = {way == "as bytes"}
            futures = finished(0)
            if os.fork() == 0:
                print(futures[2].result()[1].sum(), flush=True)
                os._exit(0)
            os.wait()
            print(pool.submit(lambda pair: pair[0], futures[2]).result())
            futures += finished(3)
            table = pool.put(np.ones(1 << 17, int))
        print(sum("in a temporary file" in repr(each) for each in [table, *futures]))
        for n, future in enumerate(futures[:-1]):
            assert (future.result()[1] == n).all() and future.result() is future.result()
    """)
    in_files = 0 if way == "with a full disk" else 6
    assert list(map(int, said.split())) == [2 << 17, 2, in_files, 1 << 17, 5 << 17]


def test_a_private_cluster_on_one_machine_holds_no_result_below_a_megabyte():
    with sortie.Executor(1) as pool:
        futures = [pool.submit(bytes, size) for size in (MB // 2, MB)]
        concurrent.futures.wait(futures)
        assert ["on the cluster" in repr(each) for each in futures] == [False, True]
