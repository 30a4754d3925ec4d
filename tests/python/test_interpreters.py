"""The oldest and the newest Python, and nodes whose Python is not the script's."""

import json
import os
import subprocess
import sys
from pathlib import Path

import cloudpickle
import pytest

import sortie
from harness import TOOLS

HOST = os.uname().nodename


def site(directory, **keys):
    path = directory / "site.yaml"
    path.write_text(json.dumps({"pools": {"p": {"provider": "local", "cpus": 2, **keys}}}))
    return path


def ask(python, expression):
    done = subprocess.run([python, "-c", f"import sys; print({expression})"], capture_output=True)
    return done.stdout.decode().strip()


@pytest.mark.parametrize("which", ["oldest", "newest"])
def test_the_package_works_on(which, pythons, scripts):
    text = """
        import asyncio, dataclasses, functools, itertools, os, sys, time, warnings
        warnings.simplefilter("error")
        import numpy as np
        import sortie

        @dataclasses.dataclass
        class Box:
            size: int = 3

        @functools.lru_cache(None)
        def square(x):
            return x * x

        def start(value):
            global model
            model = value

        async def later(x):
            await asyncio.sleep(0)
            return x

        def inner():
            with sortie.Executor() as pool:
                return pool.submit(np.sum, np.ones(100_000)).result()

        async def awaited(pool):
            return await pool.submit(later, 5)

        future: sortie.Future[int]
        model, factor = None, [2]
        with sortie.Executor(3, initializer=start, initargs=["big"]) as pool:
            assert pool.submit(lambda: sys.version).result() == sys.version
            assert pool.submit(lambda box: box, pool.submit(Box)).result() == Box()
            assert pool.submit(lambda: model).result() == "big"
            assert sum(pool.map(square, range(1000))) == 332_833_500
            for factor[0] in (2, 3, 4):
                assert pool.submit(lambda: factor[0]).result() == factor[0]
            endless = pool.map(abs, itertools.count(), buffersize=3)
            assert list(itertools.islice(endless, 5)) == [0, 1, 2, 3, 4]
            endless.close()

            grid = np.asfortranarray(np.arange(400_000.0).reshape(800, 500))
            table = [str(n) for n in range(30_000)]
            doubled = pool.submit(lambda n, grid, table: (grid * n, table), 2, grid, table)
            back, same = pool.submit(lambda pair: pair, doubled).result()
            back += 1
            assert (back == 2 * grid + 1).all() and same == table

            error = pool.submit(lambda: divmod(1, 0)).exception()
            assert type(error) is ZeroDivisionError and "divmod(1, 0)" in str(error.__cause__)
            assert pool.submit(os._exit, 3).exception().exit_code == 3
            assert sys.executable in str(pool.submit(__import__, "absent").exception())
            index = lambda _: os.environ["SORTIE_INDEX"]
            assert len(set(pool.map(index, range(4000), chunksize=1))) == 4000
            rank = lambda: os.environ["SORTIE_RANK"]
            assert pool.options(ranks=2).submit(rank).result() == ["0", "1"]
            assert pool.shell("echo hello").result().stdout == "hello\\n"
            assert pool.submit(inner).result() == 100_000
            assert asyncio.run(awaited(pool)) == 5
            assert "<table>" in pool._repr_html_()
            assert pool.submit(time.sleep, 600).kill()
            ones = pool.put(np.ones(100_000))
            twos = pool.submit(np.add, ones, pool.submit(np.copy, ones))
            fours = pool.submit(np.add, twos, twos)

            async def read():
                return await fours

            assert asyncio.run(read()).sum() == 400_000
        assert twos.result().sum() == 200_000
        print(*sys.version_info[:2])
    """
    version = tuple(map(int, scripts.run(text, python=pythons(which)).split()))
    assert version == (3, 8) if which == "oldest" else version >= (3, 15)


@pytest.mark.parametrize("which", ["oldest", "newest"])
def test_another_minor_version_fails_each_call_at_once(which, pythons, tmp_path):
    theirs = pythons(which)
    minor = ask(theirs, "sys.version_info.minor")
    if int(minor) == sys.version_info.minor:
        pytest.skip(f"the tests run on the {which} Python")
    with sortie.Executor(site=site(tmp_path, python=str(theirs))) as pool:
        futures = [pool.submit(int), pool.options(ranks=2).submit(int)]
        for error in (future.exception() for future in futures):
            assert (type(error), error.cause) == (sortie.TaskError, "not_started")
            assert f"({HOST}) has Python 3.{minor} at {theirs}" in str(error)
            assert f"from Python 3.{sys.version_info.minor} at {sys.executable}" in str(error)
        assert pool.shell("echo fine").result().stdout == "fine\n"


def test_a_pool_names_a_python_with_packages_of_its_own(tmp_path, monkeypatch):
    environment = tmp_path / "their env"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    theirs = environment / "bin" / "python"
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "only_there.py").write_text("")
    (tmp_path / "beside_script.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)

    def where(module):
        return sys.executable, Path(__import__(module).__file__).parent

    setup = f"export PATH='{theirs.parent}':$PATH"
    with sortie.Executor(site=site(tmp_path, setup=setup, python="python")) as pool:
        assert pool.submit(where, "only_there").result() == (str(theirs), packages)
        assert pool.submit(where, "beside_script").result() == (str(theirs), tmp_path)

        import numpy as np

        # Whether the call imports it, or its function or an argument comes from it.
        for call in [(where, "numpy"), (np.ones, 1), (len, np.ones(1))]:
            error = pool.submit(*call).exception()
            assert (type(error), error.name) == (ModuleNotFoundError, "numpy")
            assert str(error) == f"No module named 'numpy' on {HOST}, under {theirs}"


def test_a_pools_python_that_is_missing_is_named(tmp_path):
    with sortie.Executor(site=site(tmp_path, python="/absent/python3")) as pool:
        assert "cannot run /absent/python3" in pool.submit(int).exception().reason


@pytest.fixture(params=["installed", "newest"])
def python_with_tests(request, pythons, tmp_path):
    """An interpreter that finds CPython's tests, once tmp_path is on its path."""
    if request.param == "newest":
        python, cases = pythons("newest"), TOOLS / "cpython-tests/test_concurrent_futures"
        if not cases.exists():
            pytest.skip(f"{cases} is missing; tests/all installs it as root on Debian")
        (tmp_path / "test").mkdir()
        for part in [cases, *Path(ask(python, "__import__('test').__path__[0]")).iterdir()]:
            (tmp_path / "test" / part.name).symlink_to(part)
        return python
    probe = "__import__('test.test_concurrent_futures') and 'found'"
    for python in sys.executable, "/usr/bin/python3":
        if Path(python).exists() and ask(python, probe):
            return python
    pytest.skip("no Python here has its `test` package; install libpython3.11-testsuite")


@pytest.mark.timeout(400)
def test_cpythons_own_tests_of_an_executor(python_with_tests, tmp_path):
    (tmp_path / "cloudpickle").symlink_to(Path(cloudpickle.__file__).parent)
    path = os.pathsep.join([str(Path(sortie.__file__).parent.parent), str(tmp_path)])
    command = [python_with_tests, Path(__file__).with_name("cpython_suite.py")]
    done = subprocess.run(
        command, env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    passed = {line.split()[1] for line in done.stdout.splitlines() if line.startswith("ok ")}
    assert len(passed) >= 40
    assert {name.partition(".")[0] for name in passed} == {
        "AsCompleted",
        "ExecutorDeadlock",
        "Initializer",
        "ProcessPoolExecutor",
        "ProcessPoolShutdown",
        "Wait",
    }
