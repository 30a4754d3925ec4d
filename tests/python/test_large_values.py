"""Large arguments and results: how often they are copied, hashed and sent."""

import array
import hashlib
import itertools
import pickle
import resource
import tempfile
import tracemalloc
import weakref

import numpy as np
import pytest

import sortie
from harness import wait_until

MB = 1 << 20


@pytest.fixture
def apart(tmp_path, monkeypatch):
    """A cluster's directory that is not on a file system where its workers keep values."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        monkeypatch.setenv("TMPDIR", folder)
        yield tmp_path / "cluster"


@pytest.fixture(params=["linked", "copied"])
def pool(request, gate):
    directory = request.getfixturevalue("apart") if request.param == "copied" else None
    with sortie.Executor(local_cpus=4, dir=directory) as pool:
        yield pool
        gate.open()


only_copied = pytest.mark.parametrize("pool", ["copied"], indirect=True)
only_linked = pytest.mark.parametrize("pool", ["linked"], indirect=True)


@pytest.fixture
def worker(pool):
    """The pid of the pool's one worker, which writes each value that it fetches to a file."""
    pool.submit(int).result()
    return pool.workers()[0]["pid"]


@pytest.fixture
def hashed(monkeypatch):
    """Grows by one entry for each part that is looked up by its content."""
    made, real = [], hashlib.sha256
    monkeypatch.setattr(hashlib, "sha256", lambda *data: made.append(None) or real(*data))
    return made


def peak_of(action):
    tracemalloc.start()
    try:
        return action(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_an_array_is_in_memory_once_at_each_end():
    size = 48 * MB

    def peak():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10

    def double(values):
        values *= 2
        return values

    sent = np.arange(size // 8)
    with sortie.Executor(1) as pool:
        before = pool.submit(lambda _: peak(), sent[:1]).result()
        future, going = peak_of(lambda: pool.submit(len, sent))
        assert future.result() == len(sent)
        back, coming = peak_of(lambda: pool.submit(double, sent).result())
        assert (
            pool.submit(lambda values: values[-1], pool.submit(double, sent)).result() == back[-1]
        )
        assert going < size / 8
        assert coming < size * 1.25
        assert pool.submit(peak).result() - before < size * 1.5
    assert np.array_equal(back, 2 * sent)
    back += 1  # it is writable


def test_arrays_of_every_layout_arrive_as_they_were(pool):
    grid = np.arange(300_000.0).reshape(600, 500)
    frozen = grid.copy()
    frozen.flags.writeable = False
    arrays = [grid, np.asfortranarray(grid), grid[::2], frozen, grid[:20], grid[:0], grid > 5]
    arrays += [grid.astype(object)[:100], grid.astype("M8[s]"), *(grid[:80] + n for n in range(40))]
    others = [bytes(MB), bytearray(MB), "é" * MB, array.array("d", range(100_000))]
    once = pool.submit(lambda *given: given, arrays, *others)
    twice = pool.submit(lambda given: given, once)
    for back, *rest in (once.result(), twice.result()):
        assert rest == others
        assert back[1].flags.f_contiguous
        for got, original in zip(back, arrays, strict=True):
            assert np.array_equal(got, original)
            assert got.dtype == original.dtype
            assert got.flags.aligned
            assert got.flags.writeable == original.flags.writeable


def test_each_rank_gets_and_gives_its_own_array(pool):
    def add_rank(values):
        import os

        values += int(os.environ["SORTIE_RANK"])
        return values

    ranks = pool.options(ranks=2).submit(add_rank, np.zeros(MB // 8))
    assert pool.submit(lambda each: [part[-1] for part in each], ranks).result() == [0, 1]
    assert [part[0] for part in ranks.result()] == [0, 1]


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.arange(MB // 2),
        lambda: np.arange(30_000),
        lambda: bytes(4 * MB),
        lambda: "text" * MB,
        lambda: [{"name": f"row {n}", "n": n} for n in range(20_000)],
    ],
    ids=["array", "small array", "bytes", "text", "table"],
)
@only_copied
def test_a_shared_argument_is_sent_once_whatever_the_others_are(pool, worker, traffic, make):
    shared = make()
    size = len(pickle.dumps(shared))

    def measure(before, shared, after):
        return len(before), len(shared), after

    pool.submit(int).result()  # pytest has changed the environment, so this starts another Python
    sent, fetched = traffic("written"), traffic("written", worker)
    futures = [pool.submit(measure, [[] for _ in range(n)], shared, after=n) for n in range(8)]
    assert [future.result() for future in futures] == [(n, len(shared), n) for n in range(8)]
    for n in range(3):  # also when no call that has it is left
        assert pool.submit(measure, (), shared, n).result()[2] == n
    assert size / 2 < traffic("written") - sent < size * 1.9
    assert size / 2 < traffic("written", worker) - fetched < size * 1.9


@only_linked
def test_a_worker_beside_the_cluster_copies_no_value(pool, worker, traffic):
    read, written = traffic("read", worker), traffic("written", worker)
    assert pool.submit(lambda values: values + 1, np.zeros(MB)).result().sum() == MB
    assert traffic("read", worker) - read < MB
    assert traffic("written", worker) - written < MB


@only_linked
def test_arrays_that_differ_in_one_place_are_told_apart_and_each_sent_once(pool, gate, traffic):
    arrays = [np.zeros(MB) for _ in range(3)]
    for n, values in enumerate(arrays):
        values[12345] = n
    held, written = pool.submit(gate.hold), traffic("written")
    futures = [pool.submit(lambda values, _: values.sum(), each, held) for each in arrays * 3]
    assert traffic("written") - written < 3.5 * arrays[0].nbytes
    gate.open()
    assert [future.result() for future in futures] == [0, 1, 2] * 3


def test_an_array_inside_an_argument_is_shared_with_each_worker_once(traffic, apart):
    shared = np.arange(MB)
    with sortie.Executor(local_workers=2, local_cpus=2, dir=apart) as pool:
        wait_until(lambda: len(pool.workers()) == 2)
        workers = [worker["pid"] for worker in pool.workers()]
        before = [traffic("written", pid) for pid in workers]
        cases = [{"n": n, "data": [shared]} for n in range(24)]
        futures = [pool.submit(lambda case: case["data"][0][case["n"]], case) for case in cases]
        assert [future.result() for future in futures] == list(range(24))
        for pid, written in zip(workers, before):
            assert traffic("written", pid) - written < shared.nbytes * 1.5


@only_copied
def test_a_shared_value_outlasts_many_that_are_used_once(pool, worker, traffic):
    shared = bytes(40 * MB)
    for _ in range(2):
        pool.submit(len, shared).result()
    for n in range(5):
        pool.submit(len, bytes([n]) * (20 * MB)).result()
    fetched = traffic("written", worker)
    assert pool.submit(len, shared).result() == len(shared)
    assert traffic("written", worker) - fetched < MB


@only_linked
def test_a_call_sees_its_arguments_as_they_were_at_submit(pool, gate):
    def spoil(values, _):
        seen = values[-1]
        values[:] = -1
        return seen

    held, values, futures = pool.submit(gate.hold), np.zeros(MB), []
    for n in (0, 1, 1, 2, 0):
        values[-1] = n
        futures.append(pool.submit(spoil, values, held))
    gate.open()
    assert [future.result() for future in futures] == [0, 1, 1, 2, 0]


@only_linked
def test_an_object_in_two_arguments_stays_one_object(pool):
    for shared in (np.zeros(MB), list(range(50_000)), []):
        future = pool.submit(lambda a, b, c: a[0] is b is c, [shared], shared, c=shared)
        assert future.result()


@only_linked
def test_what_cannot_have_changed_is_hashed_once(pool, gate, hashed):
    held, data = pool.submit(gate.hold), bytes(MB)
    futures = [pool.submit(lambda data, n, _: data[n], data, n, held) for n in range(20)]
    assert len(hashed) == 1
    gate.open()
    assert {future.result() for future in futures} == {0}

    results = pool.map(lambda n, values: values[n], range(2000), itertools.repeat(np.arange(MB)))
    assert list(results) == list(range(2000))
    assert len(hashed) == 2


@only_linked
def test_a_waiting_call_does_not_keep_its_array(pool, gate):
    values = np.ones(MB)
    alive = weakref.ref(values)
    future = pool.submit(lambda values, _: values.sum(), values, pool.submit(gate.hold))
    del values
    wait_until(lambda: alive() is None)
    gate.open()
    assert future.result() == MB


def test_a_future_reaches_its_call_without_passing_through_the_client(pool, gate, traffic):
    read, written = traffic("read"), traffic("written")
    chain = pool.submit(np.ones, pool.submit(gate.hold, MB))
    for _ in range(3):
        chain = pool.submit(lambda values: values + 1, chain)
    chain = pool.submit(np.sum, chain)
    pool.workers()  # a round trip, after the calls
    gate.open()
    assert chain.result() == 4 * MB
    assert traffic("read") - read < 4 * MB  # of 8 MB for each value
    assert traffic("written") - written < MB


def test_a_future_that_is_kept_or_watched_gets_its_value_too(pool, gate, traffic):
    held, seen = pool.submit(gate.hold), []
    kept, watched = (pool.submit(lambda _: np.ones(MB), held) for _ in range(2))
    watched.add_done_callback(lambda future: seen.append(future.result().sum()))
    total = pool.submit(lambda a, b: (a + b).sum(), kept, watched)
    del watched
    gate.open()
    assert total.result() == 2 * MB
    assert (kept.result(0).sum(), seen) == (MB, [MB])

    written = traffic("written")
    assert pool.submit(np.sum, kept).result() == MB
    assert traffic("written") - written < MB


def test_a_shutdown_leaves_the_last_values_until_they_are_read(scripts):
    scripts.run("""
        import threading, sortie

        def arrive():
            reading.set()
            closed.wait()
            pool.workers()  # two round trips, so that a close would have been sent by now
            pool.workers()

        class Slow:
            def __reduce__(self):
                return eval, ("__import__('__main__').arrive()",)

        reading, closed = threading.Event(), threading.Event()
        pool = sortie.Executor(local_cpus=2)
        future = pool.options(ranks=2).submit(lambda: (Slow(), bytes(1 << 20)))
        future.add_done_callback(id)  # so that the value is read as soon as the call ends
        reading.wait()
        pool.shutdown(wait=False)
        closed.set()
        assert future.result() == [(None, bytes(1 << 20))] * 2
    """)


def test_a_value_that_has_gone_from_the_disk_is_reported_as_lost(tmp_path):
    def remove_the_values():
        for path in tmp_path.glob("cluster/blobs/*/value-*"):
            path.unlink()

    class Remover:
        def __reduce__(self):
            return remove_the_values, ()

    with sortie.Executor(local_cpus=2, dir=tmp_path / "cluster") as pool:
        stored = pool.options(ranks=2, lost_retries=0)
        error = stored.submit(lambda: (Remover(), bytes(MB))).exception()
    assert error.cause == "lost"
    assert "its value could not be read" in error.reason


def test_a_value_over_the_limit_fails_only_its_call(pool, tmp_path):
    def vast():  # a sparse file, so that it takes neither memory nor disk
        return np.asarray(np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=17 << 30))

    with pytest.raises(ValueError, match=r"value pickles to 17\.0G, over the limit of 16G; write"):
        pool.submit(vast).result()
    with pytest.raises(ValueError, match=r"call pickles to 17\.0G, over the limit of 16G; put"):
        pool.submit(len, vast()).result()
    assert pool.submit(abs, -1).result() == 1
