"""What a script's own functions, classes and globals look like inside a call."""

import cloudpickle
import pytest

import sortie
from sortie._client.calls.program import runner_program


def test_definitions_from_main_and_from_beside_it(scripts, tmp_path):
    (tmp_path / "beside.py").write_text("def triple(x): return 3 * x")
    (tmp_path / "later").mkdir()
    (tmp_path / "later" / "added.py").write_text("def halve(x): return x / 2")
    scripts.run("""
        import dataclasses, enum, functools, sys
        import beside, sortie

        UNIT = "m"

        class Color(enum.Enum):
            RED = 1

        @dataclasses.dataclass
        class Point:
            x: int
            color: Color = Color.RED
            def __str__(self):
                return f"{self.x} {UNIT}"

        @functools.lru_cache(maxsize=None)
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        with sortie.Executor(1) as pool:
            point = pool.submit(lambda p: Point(beside.triple(p.x)), Point(2)).result()
            assert point == Point(6) and point.color is Color.RED
            UNIT = "km"
            assert str(point) == "6 km", "the class that came back replaced the script's own"
            assert pool.options(cwd="/").submit(beside.triple, 2).result() == 6
            assert pool.submit(fibonacci, 80).result() == fibonacci(80)

            sys.path.append("later")
            import added
            assert pool.options(cwd="/").submit(added.halve, 3).result() == 1.5
    """)


def test_captured_values_are_never_stale(scripts):
    scripts.run("""
        import sortie

        scale, table, large = 0, {}, b""

        class Config:
            offset = 0

        def helper():
            return scale

        def make():
            cell = 0
            def look(default=0):
                return helper(), table.get("key"), Config.offset, cell, default, len(large)
            def set_cell(value):
                nonlocal cell
                cell = value
            return look, set_cell

        look, set_cell = make()
        changes = [
            lambda n: globals().update(scale=n),
            lambda n: table.update(key=n),
            lambda n: setattr(Config, "offset", n),
            set_cell,
            lambda n: setattr(look, "__defaults__", (n,)),
            lambda n: globals().update(large=bytes(n * 300_000)),
        ]
        with sortie.Executor(1) as pool:
            expected, futures = [], []
            for change in changes:
                for n in 1, 2, 1:
                    change(n)
                    for _ in range(3):
                        expected.append(look())
                        futures.append(pool.submit(look))
            assert [future.result() for future in futures] == expected

            closures = [pool.submit(lambda: n) for n in range(5)]
            assert [future.result() for future in closures] == [0, 1, 2, 3, 4]

            uses_later = lambda: later
            assert isinstance(pool.submit(uses_later).exception(), NameError)
            later = "defined"
            assert pool.submit(uses_later).result() == "defined"
    """)


def test_large_function_is_sent_once(pool, traffic):
    table = list(range(100_000))
    size, before = len(cloudpickle.dumps(table)), traffic("written")
    futures = [pool.submit(lambda n: len(table) + n, n) for n in range(50)]
    assert [future.result() - 100_000 for future in futures] == list(range(50))
    assert traffic("written") - before < 1.5 * size


def test_globals_of_the_initializer_win(scripts):
    scripts.run("""
        import threading, sortie

        model, count, cache, settings = None, None, {}, {"mode": "first"}

        class Registry:
            entry = None

        class Reader:
            def read(self):
                return model

        def start(name):
            global model, count, lock
            model, count, lock = name, 0, threading.Lock()
            cache["mode"] = settings["mode"]
            Registry.entry = name

        def look():
            with lock:
                return model, cache, Registry.entry, settings["mode"]

        def bump():
            global count
            count += 1

        with sortie.Executor(1, initializer=start, initargs=["big"], local_cpus=1) as pool:
            settings = {"mode": "second"}
            assert pool.submit(look).result() == ("big", {"mode": "first"}, "big", "second")
            assert pool.submit(lambda reader: reader.read(), Reader()).result() == "big"
            assert set(pool.map(lambda _: model, range(200))) == {"big"}
            for _ in range(3):
                pool.submit(bump).result()
            assert pool.submit(lambda: count).result() == 3
    """)


def test_failed_initializer_breaks_the_executor():
    with sortie.Executor(1, initializer=int, initargs=["x"]) as pool:
        error = pool.submit(abs, 1).exception()
        assert isinstance(error, sortie.InitializerError)
        assert isinstance(error.__cause__, ValueError)
        with pytest.raises(sortie.InitializerError, match="invalid literal"):
            pool.submit(abs, 1)


def test_executor_inside_a_task(pool):
    def outer(n):
        with sortie.Executor() as inner:
            return sum(inner.map(lambda x: x * n, range(10))), inner.job_id

    total, job_id = pool.submit(outer, 2).result()
    assert (total, job_id) == (90, pool.job_id + 1)


def test_import_is_light(scripts):
    heavy = "{'cloudpickle', 'asyncio', 'multiprocessing', 'socket'}"
    assert scripts.run(f"import sys, sortie; print({heavy} & set(sys.modules))") == "set()\n"


def test_an_old_cloudpickle_is_refused(monkeypatch):
    monkeypatch.setattr(cloudpickle, "__version__", "2.1.0")
    runner_program.cache_clear()
    with pytest.raises(ImportError, match=r"found 2\.1\.0; run: .* --upgrade cloudpickle"):
        sortie.Executor(1)
