"""The modules beside a script reach the nodes of a pool that shares no files."""

import functools
import json
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Cluster, wait_until
from sortie._node.packages import Files, Package


@pytest.fixture(scope="module")
def unshared(product, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unshared")
    (folder / "installed").mkdir()
    pool = {"provider": "local", "cpus": 2, "shared_files": False, "python": sys.executable}
    pool["env"] = {"PYTHONPATH": str(folder / "installed")}
    pool["setup"] = f"cd {folder}"
    (folder / "site.yaml").write_text(json.dumps({"pools": {"far": pool}}))
    cluster = Cluster(folder / "cluster")
    cluster("up", "--site", folder / "site.yaml")
    yield cluster
    cluster.close()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))


def run_script(cluster, folder, text, files, hidden=True):
    """Runs a script in `project`, where only the script sees its files unless `hidden` is off."""
    write(folder / "files", {**files, "script.py": text})
    (folder / "project").mkdir(exist_ok=True)
    command = [sys.executable, "script.py"]
    if hidden:
        user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
        enter = 'mount --bind . ../project && cd ../project && exec "$@"'
        command = ["unshare", "--mount", *user, "sh", "-c", enter, "-", *command]
    env = {**os.environ, "SORTIE_DIR": str(cluster.dir)}
    done = subprocess.run(
        command, cwd=folder / "files", env=env, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr


@pytest.fixture
def run(unshared, tmp_path):
    return functools.partial(run_script, unshared, tmp_path)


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


def test_a_nodes_own_copy_is_used_only_if_it_is_the_same(run, unshared):
    where = "def where(): return {!r}, 'installed' in __file__"
    large = "1" * (3 << 20)
    # For each file, the script's version and the node's.
    versions = {
        "same.py": [where.format("same")] * 2,
        "stale.py": [where.format("new"), where.format("old")],
        "edited/__init__.py": [where.format("new"), where.format("old")],
        "edited/fast.so": ["", ""],
        "binary/__init__.py": [where.format("same")] * 2,
        "binary/fast.so": ["new", "old"],
        "rebuilt/__init__.py": [where.format("same")] * 2,
        "rebuilt/fast.c": ["", ""],
        "rebuilt/fast.so": ["here", "there"],
        "large/__init__.py": [where.format("same")] * 2,
        "large/table": [large, large],
        "old_code/__init__.py": ["N = 2", "N = 1"],
        "old_code/table": [large, large],
        "old_data/__init__.py": ["", ""],
        "old_data/table": [large + "2", large + "1"],
    }
    write(unshared.dir.parent / "installed", {name: both[1] for name, both in versions.items()})
    run(
        """
        import binary, edited, large, rebuilt, same, sortie, stale

        def old_code():
            import old_code

        def old_data():
            import old_data

        with sortie.Executor() as pool:
            def where(*modules):
                return {pool.submit(each.where).result() for each in modules}

            assert where(same, rebuilt, large) == {("same", True)}
            assert where(stale, edited) == {("new", False)}
            assert where(binary) == {("same", False)}
            assert "yours in old_code/__init__.py" in str(pool.submit(old_code).exception())
            assert "yours in old_data/table" in str(pool.submit(old_data).exception())
        """,
        {name: both[0] for name, both in versions.items()},
    )


def test_another_platform_may_differ_only_in_its_build(tmp_path):
    files = Files({"p/a.py": b"new", "p/b.c": b"new", "p/c.c": b"", "p/b.so": b""}, [], {})
    write(tmp_path, {"p/a.py": "old", "p/b.c": "old"})
    differing = files.differences(str(tmp_path))
    assert files.beyond_the_build(str(tmp_path), differing, True) == ["p/a.py", "p/b.c"]


def test_a_cloned_folder_with_older_data_is_not_the_scripts(tmp_path):
    write(tmp_path, {"rate": "old"})
    changed = (tmp_path / "rate").stat().st_mtime_ns
    for later, is_seen in (0, True), (1, False):
        newest = changed + later, str(tmp_path / "rate")
        assert Package(str(tmp_path), tmp_path.stat().st_ino, newest, "", b"").is_seen() == is_seen


def test_a_file_written_beside_a_module_fails_its_call_and_is_kept(run):
    text = """
        import pathlib
        HERE = pathlib.Path(__file__).parent
        def save(name):
            (HERE / name).parent.mkdir(exist_ok=True)
            with open(HERE / name, "a") as file:
                file.write("result")
        def tidy():
            save("draft")
            (HERE / "draft").unlink()
        def frames():
            yield save("frames")
    """
    run(
        """
        import os, pathlib, re, lab, pytest, sortie

        with sortie.Executor(1) as pool:
            for name in ("out", "out", "runs/out", "../../out", "log.csv"):
                said = str(pool.submit(lab.save, name).exception())
                path = os.path.abspath(f"lab/{name}")
                assert f"the call wrote {path} " in said, said
                kept = pathlib.Path(re.search(r"is in (\\S+)", said)[1] + path)
                assert pool.submit(kept.read_text).result().endswith("result")
                pool.submit(lab.tidy).result()
            with pytest.raises(RuntimeError, match="lab/frames"):
                list(pool.stream(lab.frames))

            class Writer:
                def save(self):
                    lab.save("state")

            assert "lab/state" in str(pool.actor(Writer).save().exception())
        """,
        {"lab/__init__.py": text, "lab/log.csv": "header"},
    )


def test_the_modules_of_ended_runners_do_not_pile_up(run):
    run(
        """
        import glob, model, sortie

        def copies():
            return len(glob.glob(model.__file__.partition("modules-")[0] + "modules-*/"))

        with sortie.Executor(1, max_tasks_per_child=1) as pool:
            assert 1 <= min([pool.submit(copies).result() for _ in range(6)][3:]) <= 2
        """,
        {"model.py": ""},
    )


def test_edited_data_reaches_a_runner_that_has_imported_the_package(run):
    files = {f"rates/{number:02}": "old" for number in range(20)}
    files["rates/__init__.py"] = "def read(name): return open(f'{__path__[0]}/{name}').read()"
    run(
        """
        import pathlib, rates, sortie, time
        with sortie.Executor(1) as pool:
            assert pool.submit(rates.read, "00").result() == "old"
            pathlib.Path("rates/00").write_text("newer")
            assert pool.submit(rates.read, "00").result() == "newer"
            pathlib.Path("rates/19").write_text("newer")
            while pool.submit(rates.read, "19").result() != "newer":
                time.sleep(0.1)
        """,
        files,
    )


def test_a_worker_that_was_started_by_hand_gets_the_modules(cluster, tmp_path):
    def modules(version):
        changing = ["model.py", "lazy.py", "same/part.py"]
        return dict.fromkeys(changing, f"def version(): return {version!r}") | {
            "same/__init__.py": "from . import base",
            "same/base.py": "def one(): return 1\ndef part():\n from . import part\n"
            " return part.version()",
        }

    write(tmp_path / "installed", modules("old"))
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    variables = [f"PYTHONPATH={tmp_path}/installed", f"PATH={path}"]
    text = """
        import model, same, sortie

        def through_lazy():
            import lazy
            return lazy.version()

        versions = model.version, through_lazy, same.base.part
        with sortie.Executor() as early:
            open("started", "w").close()
            assert early.submit(same.base.one).result() == 1
            for version in versions:
                said = str(early.submit(version).exception())
                assert "joined after the executor had started" in said, (version, said)
        with sortie.Executor() as late:
            assert [late.submit(version).result() for version in versions] == ["new"] * 3
    """
    cluster("up", "--local-workers", 0)
    with ThreadPoolExecutor() as threads:
        script = threads.submit(run_script, cluster, tmp_path, text, modules("new"))
        wait_until(lambda: (tmp_path / "files/started").exists() or script.done())
        cluster.add_worker("--own-env", "--cpus", 1, prefix=["env", *variables])
        script.result()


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
            assert pool.submit(big.read, "small.csv").result() == "1"
            assert "large.csv" in pool.submit(lambda: os.listdir(big.__path__[0])).result()
            error = pool.submit(big.read, "large.csv").exception()
            assert type(error) is FileNotFoundError, error
            advice = str(error.__cause__)
            assert os.path.abspath("big/large.csv") in advice and "`reads`" in advice, advice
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
