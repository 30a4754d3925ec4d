"""What a call sees, in the cases that test_like_process_pool.py cannot compare with a fork."""

import functools
import itertools
import os
import pickle
import random
import threading

import numpy as np
import pytest


def test_the_modules_generators_differ_in_every_runner_and_rank(scripts):
    scripts.run("""
        import os, sortie
        from random import random
        from numpy.random import normal

        def draw():
            return random(), normal()

        with sortie.Executor(4, max_tasks_per_child=1) as pool:
            draws = [future.result() for future in [pool.submit(draw) for _ in range(8)]]
            for _ in range(4):
                draws.append((pool.submit(random).result(), pool.submit(normal).result()))
                draws += pool.options(ranks=4).submit(draw).result()
        assert [len(set(column)) for column in zip(*draws)] == [28, 28], draws
    """)


def test_a_generator_of_the_users_module_is_each_runners_own(scripts, tmp_path):
    (tmp_path / "noise.py").write_text("import random\nrng = random.Random()\ndraw = rng.random\n")
    process = scripts.start("""
        import sortie
        from noise import draw, rng

        with sortie.Executor(2, max_tasks_per_child=1) as pool:
            pairs = pool.map(lambda _: (draw(), rng.random()), range(6))
            print(len({x for pair in pairs for x in pair}))
    """)
    assert process.communicate() == ("12\n", "")


@pytest.mark.parametrize(
    ("calls", "warnings"),
    [
        ("[pool.submit(lambda: rng.random()) for _ in range(5)]", 1),
        ("[pool.submit(draw, rng) for _ in range(5)]", 1),
        ("list(pool.map(draw, [rng] * 5)), list(pool.map(draw, [rng] * 5))", 1),
        ("pool.options(ranks=2).submit(draw, rng)", 1),
        ("pool.submit(draw, rng)", 0),
        ("list(pool.map(draw, rng.spawn(5)))", 0),
        ("[pool.submit(draw, np.random.default_rng(n)) for n in range(5)]", 0),
    ],
)
def test_a_generator_that_many_calls_get_is_pointed_out_once(scripts, calls, warnings):
    process = scripts.start(f"""
        import numpy as np, sortie
        rng = np.random.default_rng(1)
        def draw(generator):
            return generator.random()
        with sortie.Executor(2) as pool:
            {calls}
    """)
    assert process.communicate()[1].count("they draw the same numbers") == warnings
    assert process.returncode == 0


def test_changes_between_submits_are_seen_whatever_their_size(scripts, tmp_path):
    (tmp_path / "config.py").write_text(
        "RATE = 0\nTABLE = {'rows': list(range(100_000))}\n"
        "def look(): return RATE, TABLE.get('rate')\n"
    )
    scripts.run("""
        import decimal, os, warnings
        import numpy as np
        import config, sortie

        table, array = {"rows": list(range(200_000))}, np.zeros(200_000)

        def look():
            return (
                table.get("rate"), array[-1], config.look(), decimal.getcontext().prec,
                np.get_printoptions()["precision"], os.getenv("RATE"), os.getcwd(),
            )

        def assign(n):
            config.RATE = n

        def write(n):
            config.TABLE["rate"] = n

        changes = [
            lambda n: table.update(rate=n), array.fill, assign, write,
            lambda n: setattr(decimal.getcontext(), "prec", n),
            lambda n: np.set_printoptions(precision=n),
            lambda n: os.environ.update(RATE=str(n)),
            lambda n: os.environ.pop("RATE", None),
            lambda n: (os.mkdir("{a}"), os.chdir("{a}")),
        ]
        expected, futures = [], []
        with sortie.Executor(1) as pool:
            for change in changes:
                for n in 1, 2, 1:
                    change(n)
                    expected.append(look())
                    futures.append(pool.submit(look))
            assert pool.shell("pwd").result().stdout == os.getcwd() + "\\n"
        assert [future.result() for future in futures] == expected
    """)


def test_a_call_that_runs_late_sees_the_modules_of_its_own_submit(scripts, tmp_path, gate):
    (tmp_path / "config.py").write_text("RATE = 0\ndef rate(*_): return RATE\n")
    scripts.run(f"""
        import pathlib, config, sortie

        with sortie.Executor(2, local_cpus=2) as pool:
            first = pool.shell("until [ -e {gate.path} ]; do sleep 0.01; done")
            late = pool.submit(config.rate, first)
            for name in ["RATE"]:
                vars(config)[name] = 1
            assert pool.submit(config.rate).result() == 1
            pathlib.Path("{gate.path}").touch()
            assert late.result() == 0
    """)


def test_what_a_module_computes_at_import_stays_the_nodes_own(scripts, tmp_path):
    (tmp_path / "node.py").write_text(
        "import os\nPID = os.getpid()\nRATE = 0\ndef look(): return PID == os.getpid(), RATE\n"
    )
    scripts.run("""
        import node, sortie
        node.RATE = 2
        with sortie.Executor(1) as pool:
            assert pool.submit(node.look).result() == (True, 2)
    """)


def test_a_change_reaches_only_the_modules_that_were_imported_after_it(scripts, tmp_path):
    (tmp_path / "config.py").write_text("N = 1\n")
    for name in "early", "late":
        (tmp_path / f"{name}.py").write_text("import config\nDOUBLE = 2 * config.N\n")
    scripts.run("""
        import config, early, sortie
        config.N = 5
        import late
        with sortie.Executor(1) as pool:
            assert pool.submit(lambda: (early.DOUBLE, late.DOUBLE)).result() == (2, 10)
    """)


def test_a_library_that_is_imported_only_for_its_effect_has_it(scripts, tmp_path):
    packages = tmp_path / "site-packages"
    packages.mkdir()
    (packages / "frames.py").write_text("UNITS = []\nOPTIONS = {}\nset_options = OPTIONS.update\n")
    (packages / "metric.py").write_text("import frames\nframes.UNITS.append('m')\n")
    scripts.run(
        """
        import frames, metric, sortie

        def main(level):
            frames.set_options(level=level)
            if level > 5:
                frames.set_options(high=True)
            with sortie.Executor(1) as pool:
                look = lambda: (frames.UNITS, frames.OPTIONS)
                assert pool.submit(look).result() == (["m"], {"level": 3})
                frames.set_options(level=4)
                assert pool.submit(look).result() == (["m"], {"level": 4})

        main(3)
        """,
        path=[packages],
    )


def test_register_pickle_by_value_after_the_first_submit(scripts, tmp_path):
    (tmp_path / "model.py").write_text("def version(): return 1\n")
    scripts.run("""
        import os, cloudpickle, model, sortie

        with sortie.Executor(1, max_tasks_per_child=1) as pool:
            assert pool.submit(model.version).result() == 1
            os.remove("model.py")
            assert isinstance(pool.submit(model.version).exception(), ModuleNotFoundError)
            cloudpickle.register_pickle_by_value(model)
            assert pool.submit(model.version).result() == 1
    """)


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        ("sqlite3.connect(':memory:')", "initializer"),
        ("(n for n in range(3))", "initializer"),
        ("open('log', 'a+')", "pass its path"),
        ("[multiprocessing.Queue()]", "Manager()"),
        ("np.frompyfunc(abs, 1, 1)", "initializer"),
    ],
)
def test_what_cannot_travel_is_named(scripts, value, advice):
    printed = scripts.run(f"""
        import multiprocessing, sqlite3, numpy as np, sortie
        THING = {value}
        def helper():
            return THING
        with sortie.Executor(1) as pool:
            print(pool.submit(lambda: helper()).exception())
            assert pool.submit(abs, -1).result() == 1
    """)
    assert "helper uses the global 'THING'" in printed and advice in printed


def test_a_closure_that_cannot_travel_names_its_variable(pool):
    numbers = (n for n in range(3))
    assert "uses the variable 'numbers'" in str(pool.submit(lambda: next(numbers)).exception())


def test_a_write_to_the_scripts_shared_memory_is_an_error(scripts):
    scripts.run("""
        import multiprocessing, numpy as np, sortie
        shared = np.frombuffer(multiprocessing.RawArray("d", [1, 2]))
        with sortie.Executor(1) as pool:
            assert pool.submit(lambda: shared.sum()).result() == 3
            assert "read-only" in str(pool.submit(lambda: shared.fill(0)).exception())
    """)


def test_a_write_to_a_shared_tensor_is_an_error(scripts, science):
    scripts.run(
        """
        import sortie, torch
        shared = torch.ones(2).share_memory_()
        with sortie.Executor(1) as pool:
            assert pool.submit(lambda: shared.sum().item()).result() == 2
            assert "shared memory" in str(pool.submit(lambda: shared.fill_(0).tolist()).exception())
        """,
        python=science,
    )


def test_a_result_leaves_behind_what_only_its_runner_has(scripts):
    scripts.run("""
        import sqlite3, sortie

        class Row:
            def count(self):
                return database.execute("select 1").fetchone()

        def connect():
            global database
            database = sqlite3.connect(":memory:")

        with sortie.Executor(1, initializer=connect) as pool:
            row = pool.submit(Row)
            assert type(row.result()) is Row
            assert pool.submit(lambda row: row.count(), row).result() == (1,)
    """)


def test_a_spawned_process_cannot_start_the_script_again(scripts):
    scripts.run("""
        import concurrent.futures, multiprocessing, sortie

        def spawn():
            context = multiprocessing.get_context("spawn")
            with concurrent.futures.ProcessPoolExecutor(1, context) as inner:
                return inner.submit(abs, 1).result()

        with sortie.Executor(1) as pool:
            future = pool.submit(spawn)
            assert future.exception() and "put that part under" in future.stderr, future.stderr
    """)


def test_a_manager_that_cannot_be_reached_is_named(scripts):
    scripts.run("""
        import multiprocessing, sortie
        with multiprocessing.Manager() as manager:
            proxy = manager.list()
        with sortie.Executor(1) as pool:
            assert "cannot be reached from" in str(pool.submit(len, proxy).exception())
    """)


@pytest.mark.parametrize("count", [1, 300])
def test_each_call_and_item_starts_in_the_scripts_directory(pool, tmp_path, count):
    def wander(_):
        before = os.getcwd()
        os.chdir(tmp_path.parent)
        return before

    assert {pool.submit(wander, 0).result() for _ in range(8)} == {os.getcwd()}
    assert set(pool.map(wander, range(count))) == {os.getcwd()}
    assert set(pool.map(wander, range(count), chunksize=50)) == {os.getcwd()}


def test_a_map_takes_its_items_as_they_were(pool):
    def reused():
        item = {}
        for item["n"] in range(3000):
            yield item

    assert list(pool.map(lambda item: item["n"], reused())) == list(range(3000))
    items, numbers, shared = [[n] for n in range(3000)], np.arange(3000), {"n": 1}
    results = [
        pool.map(sum, items),
        pool.map(int, numbers),
        pool.map(lambda n, shared: n * shared["n"], range(3000), itertools.repeat(shared)),
    ]
    for item in items:
        item.clear()
    numbers[:] = shared["n"] = 0
    assert list(map(list, results)) == [list(range(3000))] * 3


def test_items_of_every_size_and_kind_keep_their_order(pool):
    rng = random.Random(1)
    kinds = [int, str, lambda n: [n], lambda n: bytes(40_000 + n), lambda n: np.full(50_000, n)]
    items = [rng.choice(kinds)(n) for n in range(200)]
    describe = functools.partial(pickle.dumps, protocol=4)
    assert list(pool.map(describe, items)) == list(map(describe, items))
    assert list(pool.map(describe, iter(items))) == list(map(describe, items))


def test_a_shared_argument_that_cannot_be_pickled_fails_at_the_first_item(pool):
    with pytest.raises(TypeError, match="pickle"):
        next(pool.map(max, range(9), itertools.repeat(threading.Lock())))


def test_arguments_that_are_large_only_together(pool):
    arguments = [[str(n) * 20_000] for n in range(3)]
    futures = [pool.submit(lambda *each: each, *arguments) for _ in range(3)]
    assert [list(future.result()) for future in futures] == [arguments] * 3


def test_a_class_for_each_call_keeps_its_own_attributes(pool):
    class Base:
        rate = -1

    futures = [
        pool.submit(lambda kind: kind.rate, type("Case", (Base,), {"rate": n})) for n in range(1500)
    ]
    assert [future.result() for future in futures] == list(range(1500))


def test_a_large_table_of_built_in_types_is_compared_exactly(pool):
    table = dict.fromkeys(range(100_000), 1)
    for value in 1, 1, 1.0, True, True, [1], np.ones(1), np.ones((1, 1)), 1:
        table[7] = value
        assert pool.submit(lambda: repr(table[7])).result() == repr(value)


def test_a_library_is_set_up_as_far_as_the_script_has_come(scripts):
    process = scripts.start("""
        import calendar, socket, sortie
        QUICK = True
        if QUICK:
            socket.setdefaulttimeout(9)
        else:
            socket.setdefaulttimeout(99)
        with sortie.Executor(1) as pool:
            assert pool.submit(lambda: socket.getdefaulttimeout()).result() == 9
            for day in 1, 2, 3:
                calendar.setfirstweekday(day)
                assert pool.submit(lambda: calendar.firstweekday()).result() == day
    """)
    assert (process.communicate()[1], process.returncode) == ("", 0)


def test_a_setting_whose_value_is_lost_is_pointed_out(scripts):
    process = scripts.start("""
        import calendar, sortie
        day = 2
        calendar.setfirstweekday(day)
        day = 5
        with sortie.Executor(1) as pool:
            assert pool.submit(lambda: calendar.firstweekday()).result() != 5
    """)
    assert "`calendar.setfirstweekday` sets on line 4" in process.communicate()[1]
    assert process.returncode == 0


def test_a_call_that_another_thread_submits_has_the_scripts_settings(scripts):
    scripts.run("""
        import decimal, queue, threading, sortie
        decimal.getcontext().prec = 50
        futures = queue.SimpleQueue()
        with sortie.Executor(1) as pool:
            submit = lambda: futures.put(pool.submit(lambda: decimal.getcontext().prec))
            threading.Thread(target=submit).start()
            assert futures.get().result() == 50
    """)


def test_an_object_that_comes_through_a_future_sees_the_globals_of_its_new_call(scripts):
    scripts.run("""
        import operator, sortie
        class Model:
            def rate(self):
                return RATE
        with sortie.Executor(1) as pool:
            RATE = 1
            model = pool.submit(Model)
            for RATE in 2, 3:
                assert pool.submit(operator.methodcaller("rate"), model).result() == RATE
    """)
