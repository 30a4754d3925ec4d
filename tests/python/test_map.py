"""Executor.map."""

import concurrent.futures
import gc
import itertools
import mmap
import operator
import os
import sys
import threading
import time
from pathlib import Path

import pytest

import sortie

chunksizes = pytest.mark.parametrize("chunksize", [None, 1, 7])


@chunksizes
def test_results_come_in_order(pool, chunksize):
    results = pool.map(operator.sub, range(500), itertools.repeat(1), chunksize=chunksize)
    assert list(results) == list(range(-1, 499))
    assert list(pool.map(len, [(1, 2), ()], chunksize=chunksize)) == [2, 0]
    assert list(pool.map(abs, [], chunksize=chunksize)) == []


@chunksizes
@pytest.mark.parametrize("fault", ["raises", "result"])
def test_raises_at_the_failing_item(pool, chunksize, fault):
    def work(n):
        if n == 703:
            return threading.Lock() if fault == "result" else n + ""
        return n

    results = pool.map(work, range(2000), chunksize=chunksize)
    assert list(itertools.islice(results, 703)) == list(range(703))
    with pytest.raises(TypeError):
        next(results)


def test_item_that_cannot_be_pickled_raises_at_its_place(pool):
    results = pool.map(str, [*range(3000), threading.Lock(), *range(3000)])
    assert len(list(itertools.islice(results, 3000))) == 3000
    with pytest.raises(TypeError, match="pickle"):
        next(results)


def test_futures_as_items(pool):
    assert list(pool.map(abs, [pool.submit(operator.neg, n) for n in range(200)])) == [*range(200)]


def test_million_cheap_items_take_few_tasks(pool):
    assert sum(pool.map(lambda x: x + 1, range(1_000_000))) == 500_000_500_000
    tasks = pool.map(lambda _: os.environ["SORTIE_INDEX"], range(200_000))
    # There are about 400, and some hundred more for each chunk that a busy machine holds up.
    assert len(set(tasks)) < 10_000


def test_slow_items_among_cheap_ones_spread_over_all_cores(pool):
    def work(n):
        if 50_000 <= n < 50_016:
            time.sleep(0.1)
            return os.getpid()

    assert len(set(pool.map(work, range(100_000))) - {None}) >= 4


def test_each_item_gets_a_fresh_object(pool):
    class Counter:
        count = 0

        def add(self, n):
            self.count += n
            return self.count

    assert list(pool.map(Counter().add, range(1000))) == list(range(1000))


@chunksizes
def test_timeout(pool, gate, chunksize):
    with pytest.raises(concurrent.futures.TimeoutError):
        next(pool.map(gate.hold, [1], timeout=0.05, chunksize=chunksize))


def test_buffersize_takes_endless_input(pool):
    source = itertools.count()
    results = pool.map(operator.neg, source, buffersize=4)
    assert list(itertools.islice(results, 10)) == [-n for n in range(10)]
    assert next(source) == 14


def test_bad_arguments(pool):
    with pytest.raises(ValueError, match="chunksize"):
        pool.map(abs, [1], chunksize=-1)
    with pytest.raises(ValueError, match="buffersize"):
        pool.map(abs, [1], buffersize=0)
    with pytest.raises(TypeError, match="buffersize must be an integer or None"):
        pool.map(abs, [1], buffersize=2.0)


def test_time_limit_is_for_each_item(pool):
    counts = pool.options(time=60).map(lambda seen: seen.append(0) or len(seen), [[]] * 300)
    assert set(counts) == {1}


def test_map_finishes_unread_and_is_read_after_shutdown(tmp_path):
    with sortie.Executor(2) as pool:
        results = pool.map(operator.neg, range(50_000))
        pool.map(lambda n: (tmp_path / str(n)).touch(), range(300))
    assert len(list(tmp_path.iterdir())) == 300
    assert list(results) == [-n for n in range(50_000)]


@chunksizes
def test_reader_that_stops_cancels_the_rest(tmp_path, chunksize):
    def work(n):
        (tmp_path / str(n)).touch()
        time.sleep(0.02)

    with sortie.Executor(1) as pool:
        results = pool.map(work, range(1000), chunksize=chunksize)
        next(results)
        results.close()
    assert len(list(tmp_path.iterdir())) < 100


def test_an_endless_map_keeps_nothing_of_past_calls():
    def look(n):
        if n % 10_000:
            return None
        # This imports a module. It comes first, as a second runner may take any of the samples.
        childs_index = os.popen("echo $SORTIE_INDEX").read()
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
        return resident, os.environ["SORTIE_INDEX"], childs_index

    with sortie.Executor(1) as pool:
        seen, blocks = [], []
        results = pool.map(look, itertools.count(), buffersize=200)
        for sample in filter(None, itertools.islice(results, 30_001)):
            gc.collect()
            seen.append(sample)
            blocks.append(sys.getallocatedblocks())
        results.close()
    assert seen[-1][1:] == ("30000", "30000\n")
    assert blocks[-1] - blocks[1] < 10_000  # the buffer's futures may be done or not
    assert seen[-1][0] - seen[1][0] < 20 * 20_000  # bytes in the runner


def test_one_worker_runs_the_items_in_order_around_a_slow_one(tmp_path):
    ran = []

    def note(n):
        if n % 5000 == 4999:
            time.sleep(0.06)  # longer than a chunk may take
        ran.append(n)
        return len(ran)

    with sortie.Executor(1) as pool:
        assert list(pool.map(note, range(20_000))) == list(range(1, 20_001))
