"""`Executor.put`."""

import concurrent.futures
import itertools
import threading

import numpy as np
import pytest

import sortie
from harness import wait_until

MB = 1 << 20


@pytest.mark.parametrize("length", [10, MB // 4], ids=["small", "large"])
def test_calls_and_the_script_get_the_value_as_it_was_put(pool, gate, length):
    def spoil(values, _):
        seen = values.sum()
        values[:] = -1
        return seen

    values = np.ones(length)
    table, held = pool.put(values), pool.submit(gate.hold)
    assert table.done() and not table.cancel() and not table.kill()
    assert concurrent.futures.wait([table], timeout=0).done == {table}
    values[:] = 2
    assert table.result(0).sum() == length
    table.result()[:] = 3
    futures = [pool.submit(spoil, table, held) for _ in range(6)]
    del table
    gate.open()
    assert [future.result() for future in futures] == [length] * 6


def test_a_value_is_written_once_and_never_read_again(pool, traffic):
    pool.submit(int).result()
    written = traffic("written")
    table = pool.put(np.arange(MB))
    read = traffic("read")
    futures = [pool.submit(lambda values, n: int(values[n]), table, n) for n in range(20)]
    assert [future.result() for future in futures] == list(range(20))
    assert 8 * MB < traffic("written") - written < 9 * MB
    assert traffic("read") - read < MB


def test_it_goes_wherever_a_future_does(pool):
    table, text, small = pool.put(np.arange(MB // 8)), pool.put("é" * MB), pool.put({"k": 5})
    task = pool.submit(abs, -7)

    def mixed(first, nested, large, *, last):
        return first[3], nested["a"][0], nested["a"][1] is first, len(large), len(last), small["k"]

    future = pool.submit(mixed, table, {"a": [task, table]}, bytes(MB), last=text)
    assert future.result() == (3, 7, True, MB, MB, 5)
    assert list(pool.map(lambda n: table[n] + task, range(50))) == list(range(7, 57))
    for chunksize in None, 4:
        found = pool.map(np.take, itertools.repeat(table), range(9), chunksize=chunksize)
        assert list(found) == list(range(9))
    assert list(pool.map(len, [table, text, small])) == [MB // 8, MB, 1]
    assert pool.options(ranks=2).submit(len, table).result() == [MB // 8] * 2
    outer = pool.put([task, text, bytes(MB)])
    assert pool.submit(lambda given: (given[0], len(given[1])), outer).result() == (7, MB)


def test_its_future_outlives_the_executor_and_passes_to_another(pool):
    with sortie.Executor(1) as other:
        table = other.put(bytes(MB))
        with pytest.raises(TypeError, match="cannot pickle"):
            other.put(threading.Lock())
    assert pool.submit(len, table).result() == MB
    assert table.result() == bytes(MB)
    with pytest.raises(RuntimeError, match="after shutdown"):
        other.put(1)


def test_the_cluster_deletes_it_with_its_future(cluster):
    cluster("up", "--local-cpus", 1)
    with sortie.Executor(dir=cluster.dir) as pool:
        used, unused = pool.put(bytes(MB)), pool.put(bytes(MB))
        assert pool.submit(len, used).result() == MB
        assert len(list(cluster.dir.glob("blobs/*/sent-*"))) == 2
        del used, unused
        wait_until(lambda: not list(cluster.dir.glob("blobs/*/sent-*")))


def test_the_classes_in_it_see_the_globals_of_each_submit(scripts):
    scripts.run("""
        import sortie

        SCALE = 1

        class Model:
            def __init__(self, size):
                self.weights, self.offset = bytes(size), lambda: SCALE * 10

            def predict(self):
                return self, SCALE + self.offset()

        with sortie.Executor(1) as pool:
            models = [pool.put(Model(size)) for size in (1, 1 << 20)]
            for SCALE in 2, 3:
                for model in models:
                    same, answer = pool.submit(lambda given: given.predict(), model).result()
                    assert (type(same), answer) == (Model, 11 * SCALE)
                    assert pool.submit(lambda: model.predict()[1]).result() == 11 * SCALE
        assert all(type(model.result()) is Model for model in models)
    """)


@pytest.mark.parametrize("how", ["resume", "creates"])
def test_a_later_run_recognizes_a_call_by_the_content_of_the_value(scripts, tmp_path, how):
    text = """
        import pathlib, sys, sortie

        def work(name, table):
            print(name, file=open("ran", "a"), flush=True)
            pathlib.Path(name).write_text(str(table[-1]))

        resume = sys.argv[1] == "resume"
        with sortie.Executor(1, name="tables", resume=resume) as pool:
            for name, size in ("small", 1), ("large", 100_000):
                table = pool.put([*range(size), sys.argv[2]])
                pool.options(creates=None if resume else name).submit(work, name, table).result()
    """
    for last, runs in ("a", 2), ("a", 2), ("b", 4):
        scripts.run(text, how, last)
        assert len((tmp_path / "ran").read_text().split()) == runs
        assert (tmp_path / "large").read_text() == (tmp_path / "small").read_text() == last
