"""The modules beside a script reach the nodes of a pool that shares no files."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

from harness import Cluster


@pytest.fixture(scope="module")
def unshared(product, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unshared")
    (folder / "installed").mkdir()
    pool = {"provider": "local", "cpus": 2, "shared_files": False, "python": sys.executable}
    pool["env"] = {"PYTHONPATH": str(folder / "installed")}
    (folder / "site.yaml").write_text(json.dumps({"pools": {"far": pool}}))
    cluster = Cluster(folder / "cluster")
    cluster("up", "--site", folder / "site.yaml")
    yield cluster
    cluster.close()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))


@pytest.fixture
def run(unshared, tmp_path):
    """Runs a script in `project`, where only the script sees its files unless `hidden` is off."""

    def run_script(text, files, hidden=True):
        write(tmp_path / "files", {**files, "script.py": text})
        (tmp_path / "project").mkdir(exist_ok=True)
        command = [sys.executable, "script.py"]
        if hidden:
            user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
            enter = 'mount --bind . ../project && cd ../project && exec "$@"'
            command = ["unshare", "--mount", *user, "sh", "-c", enter, "-", *command]
        env = {**os.environ, "SORTIE_DIR": str(unshared.dir)}
        done = subprocess.run(
            command, cwd=tmp_path / "files", env=env, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr

    return run_script


def test_modules_and_packages_travel_and_nothing_else_does(run):
    files = {
        "model.py": "SCALE = 1\nclass Point:\n    x = 2\ndef scaled(x): return SCALE * x",
        "lazy.py": "def answer():\n    from spaces.deep import leaf\n    return leaf.VALUE",
        "spaces/deep/leaf.py": "VALUE = 42",
        "tools/__init__.py": "from . import tables",
        "tools/tables.py": """
            import pathlib
            def read(): return (pathlib.Path(__file__).parent / "data" / "table.csv").read_text()
        """,
        "tools/data/table.csv": "1,2",
        "tools/.env": "a secret",
        "started.py": "def start(): pass",
        "unused.py": "",
        "notes.txt": "",
    }
    run(
        """
        import importlib.util, inspect, os, model, sortie, started, tools

        def through_lazy():
            import lazy
            return lazy.answer()

        def look_around():
            hidden = os.path.join(os.path.dirname(tools.__file__), ".env")
            others = os.listdir(os.path.dirname(model.__file__))
            found = importlib.util.find_spec("unused")
            return os.path.exists(__file__), os.path.exists(hidden), "notes.txt" in others, found

        with sortie.Executor(initializer=started.start) as pool:
            model.SCALE = 3
            assert list(pool.map(model.scaled, [1, 2])) == [3, 6]
            assert type(pool.submit(model.Point).result()) is model.Point
            assert pool.submit(through_lazy).result() == 42
            assert pool.submit(tools.tables.read).result() == "1,2"
            assert pool.submit(inspect.getsource, model.scaled).result().startswith("def scaled")
            assert pool.options(ranks=2).submit(through_lazy).result() == [42, 42]
            assert pool.submit(look_around).result() == (False, False, False, None)
            computed = pool.submit(lambda name: importlib.import_module(name).__name__, "unused")
            assert computed.result() == "unused"
        """,
        files,
    )


@pytest.mark.parametrize("hidden", [True, False])
def test_edits_reach_calls_as_on_a_shared_pool(run, hidden):
    files = {"lab/__init__.py": "", "lab/fit.py": "def version(): return 1", "late.py": "N = 1"}
    run(
        """
        import importlib, pathlib, lab.fit, sortie

        def late():
            import late
            return late.N

        with sortie.Executor(1) as warm, sortie.Executor(1, max_tasks_per_child=1) as fresh:
            def versions():
                return [pool.submit(lab.fit.version).result() for pool in (warm, fresh)]

            assert versions() == [1, 1]
            pathlib.Path("lab/fit.py").write_text("def version(): return 22")
            assert versions() == [1, 1]
            importlib.reload(lab.fit)
            assert versions() == [22, 22]
            assert fresh.submit(late).result() == 1
            pathlib.Path("late.py").write_text("N = 22")
            assert fresh.submit(late).result() == 22
        """,
        files,
        hidden,
    )


def test_a_nodes_own_copy_is_used_only_if_it_is_the_same_or_must_be(run, unshared):
    where = "def where(): return {!r}, 'installed' in __file__"
    write(
        unshared.dir.parent / "installed",
        {
            "same.py": where.format("same"),
            "stale.py": where.format("old"),
            "built/__init__.py": where.format("node"),
        },
    )
    files = {"same.py": where.format("same"), "stale.py": where.format("new")}
    files.update({"built/__init__.py": where.format("script"), "built/fast.so": ""})
    run(
        """
        import built, same, sortie, stale
        with sortie.Executor() as pool:
            found = [pool.submit(each.where).result() for each in (same, stale, built)]
        assert found == [("same", True), ("new", False), ("node", True)], found
        """,
        files,
    )


def test_an_old_copy_at_the_scripts_path_is_not_used(run, tmp_path):
    reader = "def read(): return open(__path__[0] + '/rate').read()"
    write(tmp_path / "project", {"rates/__init__.py": reader, "rates/rate": "old"})
    run(
        """
        import rates, sortie
        with sortie.Executor() as pool:
            assert pool.submit(rates.read).result() == "new"
        """,
        {"rates/__init__.py": reader, "rates/rate": "new"},
    )


def test_what_is_too_large_stays_and_the_error_says_so(run):
    files = {
        "big/__init__.py": "def read(name): return open(__path__[0] + '/' + name).read()",
        "big/small.csv": "1",
        "big/large.csv": "1" * (3 << 20),
        "big/table.py": "#" * (9 << 20),
    }
    run(
        """
        import big, os, sortie

        def table():
            import big.table

        with sortie.Executor() as pool:
            error = pool.submit(big.read, "small.csv").exception()
            assert type(error) is FileNotFoundError, error
            advice = str(error.__cause__)
            assert os.path.abspath("big/small.csv") in advice and "`reads`" in advice, advice
            error = pool.submit(table).exception()
            assert "big is too large to be sent whole" in str(error.__cause__), error
        """,
        files,
    )


def test_modules_come_back_after_a_cleaner(run):
    run(
        """
        import os, shutil, parts, sortie

        def clean_and_import():
            shutil.rmtree(os.path.dirname(parts.__path__[0]))
            from parts import other
            return other.N

        with sortie.Executor() as pool:
            assert pool.submit(clean_and_import).result() == 5
        """,
        {"parts/__init__.py": "", "parts/other.py": "N = 5"},
    )
