"""A runner imports the user's modules again, where a fork would not. No result may show it."""

import textwrap

import pytest

POOL = """
import concurrent.futures, multiprocessing, os, sortie, sys
def Pool(size=2, **how):
    if sys.argv[1] == "sortie":
        return sortie.Executor(size, max_tasks_per_child=2, **how)
    return concurrent.futures.ProcessPoolExecutor(size, multiprocessing.get_context("fork"), **how)
os.mkdir(sys.argv[1])
os.chdir(sys.argv[1])
"""
LOOK = "with Pool() as pool: print(set(map(repr, pool.map(lab.look, range(6)))))"

# For each case the module `lab`, and the script that follows its import.
CASES = {
    "a folder that the import empties": (
        """
        import os, shutil
        shutil.rmtree("out", ignore_errors=True)
        os.makedirs("out", exist_ok=True)
        def look(n): open(f"out/{n}", "w").close()
        """,
        f"{LOOK}\nprint(sorted(os.listdir('out')))",
    ),
    "a function that starts an output file and makes up a name": (
        """
        import uuid
        class Run:
            def __init__(self): self.name = uuid.uuid4()
        def start():
            with open("out", "w") as file: print("header", file=file)
        RUN = Run()
        start()
        def look(n):
            with open("out", "a") as file: print(n, file=file)
            return RUN.name
        """,
        "with Pool() as pool: print(set(pool.map(lab.look, range(6))) == {lab.RUN.name})\n"
        "print(sorted(open('out')))",
    ),
    "a file that the import opens for writing": (
        """
        import csv
        out = open("out.csv", "w")
        writer = csv.writer(out)
        writer.writerow(["n"])
        def look(n): return 1
        """,
        f"lab.out.flush()\n{LOOK}\n"
        "lab.writer.writerow([1]); lab.out.close(); print(open('out.csv').read())",
    ),
    "a memory map that the import makes": (
        """
        import numpy as np
        cells = np.memmap("cells", int, mode="w+", shape=7)
        def look(n): cells[n] = n
        """,
        f"lab.cells[6] = 9\n{LOOK}\nprint(lab.cells)",
    ),
    "a manager that the import starts": (
        """
        from multiprocessing import Manager
        seen = Manager().list()
        def look(n): seen.append(n)
        """,
        f"{LOOK}\nprint(sorted(lab.seen))",
    ),
    "a name that the import makes up": (
        """
        import time, uuid
        NAME = f"{time.time()}-{uuid.uuid4()}"
        FOLDER = NAME + "/out"
        def look(n): return FOLDER
        """,
        "with Pool() as pool: print(set(pool.map(lab.look, range(6))) == {lab.FOLDER})",
    ),
    "what the import reads": (
        """
        import json, os, sys
        with open("../input.json") as file:
            INPUT = json.load(file)
        COUNT = len(sys.argv)
        MODE = os.getenv("MODE", "slow")
        def look(n): return INPUT, COUNT, MODE
        """,
        f"os.chdir('/'); sys.argv.append('x'); os.environ['MODE'] = 'fast'\n{LOOK}",
    ),
    "a seed that the import sets": (
        """
        import random
        random.seed(1)
        TABLE = [random.random() for _ in range(3)]
        def look(n): return random.random(), tuple(TABLE)
        """,
        "with Pool() as pool: print([len(set(c)) for c in zip(*pool.map(lab.look, range(6)))])",
    ),
    "settings that the script makes after the import's own": (
        """
        import decimal, os, string, numpy as np
        np.seterr(divide="ignore")
        decimal.getcontext().prec = 5
        os.environ["MODE"] = "a"
        string.digits = "0"
        def look(n): return np.geterr(), decimal.getcontext().prec, os.getenv("MODE"), string.digits
        """,
        "import decimal, string, numpy as np\nnp.seterr(divide='raise'); string.digits = '01'\n"
        f"decimal.getcontext().prec = 9; os.environ['MODE'] = 'b'\n{LOOK}",
    ),
    "a guard for the main process": (
        """
        import multiprocessing as mp
        def look(n): return mp.current_process().name == "MainProcess", mp.parent_process() is None
        """,
        LOOK,
    ),
    "state in unusual places": (
        """
        import collections, contextvars, dataclasses, functools, numpy as np
        @dataclasses.dataclass(slots=True)
        class Step:
            dt: float = 1
        class Config:
            class Solver:
                tolerance = 1
        @functools.lru_cache(None)
        def settings(): return {"n": 1}
        def make():
            scale = 1
            def set_scale(value):
                nonlocal scale
                scale = value
            return set_scale, lambda: scale
        set_scale, get_scale = make()
        STEP, QUEUE, STAGE = Step(), collections.deque(), contextvars.ContextVar("stage", default=1)
        BODIES, GRID = [{"mass": 1}], np.zeros(100_000)
        def look(n):
            found = STEP, Config.Solver.tolerance, settings(), get_scale(), QUEUE, STAGE.get()
            return *found, BODIES, GRID.sum()
        """,
        "lab.STEP.dt = 2; lab.Config.Solver.tolerance = 3; lab.settings()['n'] = 4\n"
        "lab.set_scale(5); lab.QUEUE.append(6); lab.STAGE.set(7)\n"
        "for body in lab.BODIES: body['mass'] = 8\n"
        f"def fill(grid): grid[:] = 1\nfill(lab.GRID)\n{LOOK}",
    ),
    "an object with a generator, which the script has fitted": (
        """
        import random
        class Model:
            def __init__(self): self.rng, self.slope = random.Random(), 0
            def fit(self, slope):
                self.slope = slope
                return 0.1
        model = Model()
        """,
        "from lab import model\nloss = model.fit(7)\ndef look(n): return model.slope\n"
        "with Pool() as pool: print(set(pool.map(look, range(6))))",
    ),
    "objects that hold something that cannot be pickled": (
        """
        import sqlite3, types
        class Model:
            def __init__(self): self.db, self.slope, self.seen = sqlite3.connect(":memory:"), 0, []
            def fit(self, slope):
                self.slope = slope
                self.seen.append(slope)
        model, CONFIG = Model(), {"db": sqlite3.connect(":memory:"), "rate": 1, "old": 1}
        def look(n):
            model.db.execute("select 1")
            return model.slope, model.seen, {**CONFIG, "db": type(CONFIG["db"])}
        """,
        f"lab.CONFIG.pop('old')\n{LOOK}\n"
        f"lab.model.fit(7); lab.CONFIG.update(rate=2, new=[3])\n{LOOK}",
    ),
    "connections that are opened on first use": (
        """
        import sqlite3
        class Client:
            def __init__(self): self.db, self.ready, self.rate = None, False, 1
            def ask(self):
                if not self.ready:
                    self.db, self.ready = sqlite3.connect(":memory:"), True
                return self.db.execute("select 1").fetchone(), self.rate
        client, CLIENTS = Client(), {}
        def look(n): return client.ask(), CLIENTS.setdefault("a", Client()).ask()
        """,
        f"found = lab.look(0); lab.client.rate = 2\n{LOOK}",
    ),
    "what the import reads and then changes": (
        """
        import json, time
        with open("../input.json") as file:
            INPUT = json.load(file)
        FIRST = len(INPUT)
        INPUT.append(2)
        NAME = time.strftime("run")
        NAME += "/out"
        def look(n): return INPUT, FIRST, NAME
        """,
        LOOK,
    ),
    "a file that the import opens where the script then was": (
        """
        import os, sqlite3
        db = sqlite3.connect(os.getenv("DB", "a.db"))
        def look(n): return db.execute("select * from t").fetchall()
        """,
        "lab.db.executescript('create table t (x); insert into t values (1)')\n"
        f"os.mkdir('out'); os.chdir('out'); os.environ['DB'] = 'b.db'\n{LOOK}",
    ),
    "an attribute of a library's object that cannot be pickled": (
        """
        import sqlite3
        db = sqlite3.connect(":memory:")
        def look(n): return db.isolation_level
        """,
        f"lab.db.isolation_level = None\n{LOOK}\nlab.db.close()",
    ),
    "a database in a file": (
        """
        import sqlite3
        db = sqlite3.connect("data.db")
        def look(n): return db.execute("select * from t").fetchall()
        """,
        f"lab.db.executescript('create table t (x); insert into t values (1)')\n{LOOK}",
    ),
    "attributes of an enum's members": (
        """
        import enum
        Phase = enum.Enum("Phase", "SOLID GAS")
        def look(n): return [(getattr(p, "rho", 0), getattr(p, "label", 0)) for p in Phase]
        """,
        f"lab.Phase.GAS.rho = 1.2\nfor phase in lab.Phase: phase.label = phase.name\n{LOOK}",
    ),
    "the script's globals, which the module reads": (
        """
        import sys
        def look(n):
            main = sys.modules["__main__"]
            return getattr(main, "DEBUG", False), main.scale(2)
        """,
        f"DEBUG, FACTOR = True, 3\ndef scale(x): return x * FACTOR\n{LOOK}",
    ),
    "a name that the script uses for something else": (
        "import sqlite3\ndb = sqlite3.connect(':memory:')\ndef look(n): return 1",
        f"import argparse\nargs = argparse.Namespace(); args.db = 'x'\n{LOOK}",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_result_is_that_of_a_fork(scripts, tmp_path, case):
    module, script = CASES[case]
    (tmp_path / "lab.py").write_text(textwrap.dedent(module))
    (tmp_path / "input.json").write_text("[1]")
    text = f"{POOL}import lab\n{script}"
    assert scripts.run(text, "sortie") == scripts.run(text, "fork")


MODEL = """
import config, dataclasses
STEP, SIZES = 1 / config.N, [config.N]
SIZES.append(config.GRID["n"])
@dataclasses.dataclass
class Grid:
    n: int = config.N
if config.N > 15:
    def kind(): return "fine"
else:
    def kind(): return "coarse"
def look(_, n=config.N): return STEP, SIZES, Grid().n, kind(), n, config.N, config.GRID
"""
LOOK_LATE = "def look(n):\n    import lab\n    return lab.look(n)\n" + LOOK.replace("lab.", "")
ORDERS = {
    "set, import, set": "config.N = 20; config.GRID['n'] = 2\nimport lab\n"
    f"config.N = 5; config.GRID['n'] = 3\n{LOOK}",
    "import, set, reload": f"import lab\nconfig.N = 20\nimportlib.reload(lab)\n{LOOK}",
    "a sweep": "import lab\nwith Pool() as pool: pass\n"
    f"for config.N in 20, 10:\n    importlib.reload(lab)\n    {LOOK}",
    "an import within the call": f"config.N = 20\n{LOOK_LATE}",
    "a reload of what it read": "import lab\nopen(config.__file__, 'a').write('N = 200')\n"
    f"importlib.reload(config)\n{LOOK}",
}


@pytest.mark.parametrize("order", ORDERS)
def test_an_import_finds_the_values_that_it_found_in_the_script(scripts, tmp_path, order):
    def run(pool):
        (tmp_path / "config.py").write_text("N, GRID = 10, {'n': 1}\n")
        return scripts.run(f"{POOL}import config, importlib\n{ORDERS[order]}", pool)

    (tmp_path / "lab.py").write_text(MODEL)
    assert run("sortie") == run("fork")


def test_a_sweep_of_reloads_on_one_executor(scripts, tmp_path):
    (tmp_path / "config.py").write_text("N, GRID = 10, {'n': 1}\n")
    (tmp_path / "lab.py").write_text(MODEL)
    scripts.run("""
        import importlib, sortie, config, lab
        with sortie.Executor(1) as pool:
            for config.N in 20, 10, 40:
                importlib.reload(lab)
                assert pool.submit(lab.look, 0).result() == lab.look(0)
    """)


def test_a_change_empties_the_caches_that_calls_have_filled(scripts, tmp_path):
    (tmp_path / "lab.py").write_text(
        textwrap.dedent("""
            import functools
            N, _table, CACHE = 0, None, {}
            @functools.lru_cache(None)
            def cached(): return N
            def look():
                global _table
                _table = _table or [N]
                return _table[0], CACHE.setdefault("n", N), cached()
        """)
    )
    scripts.run("""
        import functools, lab, sortie

        @functools.lru_cache(None)
        def own():
            return n

        @functools.lru_cache(None)
        def of_module():
            return lab.N

        with sortie.Executor(1, local_cpus=1) as pool:
            for n in 1, 2, 3:
                assert pool.submit(lambda: n).result() == n
                assert pool.submit(own).result() == n
            for n in 1, 2, 3:
                lab.N = n
                assert pool.submit(lab.look).result() == (n, n, n)
                assert pool.submit(of_module).result() == n
    """)


def test_what_the_initializer_loads_into_a_module_outlasts_a_change(scripts, tmp_path):
    (tmp_path / "lab.py").write_text(
        "N, model = 0, None\ndef load():\n    global model\n    model = 'loaded'\n"
        "def look(): return N, model\n"
    )
    scripts.run("""
        import lab, sortie
        with sortie.Executor(1, initializer=lab.load) as pool:
            for lab.N in 1, 2:
                assert pool.submit(lab.look).result() == (lab.N, "loaded")
    """)


SOLVER = """
import sqlite3
def factor(k):
    db = sqlite3.connect(":memory:")
    db.execute(f"create table t as select {k}")
    return db
class Solver:
    def __init__(self): self.k, self.db, self.warm_start = START, START and factor(START), False
    def solve(self, k):
        if k != self.k:
            self.k, self.db = k, factor(k)
        return self.db.execute("select * from t").fetchone(), self.warm_start
solver = Solver()
def look(_): return solver.solve(2)
"""
SETTINGS = "N, OPTIONS = 1, {'n': 1}\ndef set_n(n):\n    global N\n    N = OPTIONS['n'] = n\n"
READS_SETTINGS = "import config\ndef look(_): return config.N, config.OPTIONS\n"
TRIED_FIRST = f"import lab\nlab.solver.warm_start = True\nlab.look(0)\n{LOOK}"
PROJECTS = {
    "a cache that the script has replaced": ({"lab": f"START = 1{SOLVER}"}, TRIED_FIRST),
    "a cache that the script has filled": ({"lab": f"START = None{SOLVER}"}, TRIED_FIRST),
    "an initializer before the import": (
        {"config": SETTINGS, "lab": READS_SETTINGS},
        "import config, lab\nwith Pool(initializer=config.set_n, initargs=[9]) as pool:\n"
        "    print(pool.submit(lab.look, 0).result())",
    ),
    "an inner import that sets things": (
        {
            "config": SETTINGS,
            "units": "import config, os\nconfig.N = 8\nconfig.OPTIONS['c'] = 3\n"
            "os.environ['LAB_DATA'] = 'here'",
            "lab": "import config, os, units\n"
            "G = config.N, config.OPTIONS['c'], os.environ['LAB_DATA']\ndef look(_): return G",
        },
        f"import config, lab\n{LOOK}",
    ),
    "variables that are set after the import": (
        {
            "lab": "import os\nG = [k for k in os.environ if k.startswith('LAB_')]\n"
            "G += os.getenv('mode', 'a')\ndef look(_): return G"
        },
        f"import os, lab\nos.environ.update(LAB_X='1', mode='b')\n{LOOK}",
    ),
    "a module that is written anew and loaded by its path": (
        {"lab": "def look(_): return 1"},
        "import importlib.util as util, sys, lab\n"
        "open(lab.__file__, 'w').write('def look(_): return 22')\n"
        "spec = util.spec_from_file_location('lab', lab.__file__)\n"
        "lab = sys.modules['lab'] = util.module_from_spec(spec)\n"
        f"spec.loader.exec_module(lab)\n{LOOK}",
    ),
    "a query, and a cursor of a file": (
        {
            "lab": "import sqlite3\ndb, cursor = sqlite3.connect(':memory:'), "
            "sqlite3.connect('a.db').cursor()\n"
            "def look(_): return [each.execute('select 1').fetchall() for each in (db, cursor)]"
        },
        "import lab\nlab.db.execute('select 2')\n"
        f"lab.cursor.execute('create table if not exists t (x)')\n{LOOK}",
    ),
}


@pytest.mark.parametrize("project", PROJECTS)
def test_a_small_project_gives_what_a_fork_gives(scripts, tmp_path, project):
    modules, script = PROJECTS[project]

    def run(pool):
        for name, text in modules.items():
            (tmp_path / f"{name}.py").write_text(text)
        return scripts.run(f"{POOL}{script}", pool)

    assert run("sortie") == run("fork")


def test_a_module_that_was_imported_before_sortie_finds_its_surroundings(scripts, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "lab.py").write_text(
        "import os\nFOUND = os.getenv('MODE'), os.getcwd()\ndef look(): return FOUND\n"
    )
    scripts.run("""
        import os, lab, sortie
        os.environ.update(MODE="late")
        os.chdir("sub")
        with sortie.Executor(1) as pool:
            assert pool.submit(lab.look).result() == lab.look()
    """)
