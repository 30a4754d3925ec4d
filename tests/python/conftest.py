"""Fixtures for the Python package's tests. Every executor here starts real processes."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import sortie
from harness import ROOT, TOOLS


@pytest.fixture
def pool(gate):
    with sortie.Executor(local_cpus=4) as executor:
        yield executor
        gate.open()


@pytest.fixture(scope="session")
def pythons():
    """Gives the "oldest" or "newest" Python that sortie supports, with cloudpickle and NumPy."""

    def find(which):
        python = ROOT / ".tools" / f"python-{which}" / "bin" / "python"
        if not python.exists():
            pytest.skip(f"{python} is missing; tests/all installs it with micromamba")
        return python

    return find


@pytest.fixture(scope="session")
def science():
    """Gives a Python that has the libraries that scientists use."""
    if not (TOOLS / "science/packages").exists():
        pytest.skip(f"{TOOLS / 'science'} is missing; tests/all installs it with micromamba")
    return TOOLS / "science/bin/python"


@pytest.fixture
def traffic():
    """Gives the bytes that a process has "read" or "written" so far, to files, pipes or sockets."""

    def count(way, pid="self"):
        fields = dict(line.split(": ") for line in Path(f"/proc/{pid}/io").read_text().splitlines())
        return int(fields[{"read": "rchar", "written": "wchar"}[way]])

    return count


class Gate:
    """Holds tasks until the test opens it."""

    def __init__(self, directory):
        self.directory = directory
        self.path = directory / "open"

        def hold(value=None):
            (directory / f"{os.getpid()}.pid").touch()
            while not (directory / "open").exists():
                time.sleep(0.005)
            return value

        self.hold = hold

    def pids(self):
        """Lists the processes that have reached the gate."""
        return [int(path.stem) for path in self.directory.glob("*.pid")]

    def open(self):
        self.path.touch()


@pytest.fixture
def gate(tmp_path_factory):
    gate = Gate(tmp_path_factory.mktemp("gate"))
    yield gate
    gate.open()


class Scripts:
    """Runs Python programs as a user would, each as its own __main__."""

    def __init__(self, directory):
        self.directory = directory
        self.started = []

    def start(self, text, *args, python=sys.executable, path=()):
        script = self.directory / f"script{len(self.started)}.py"
        script.write_text(textwrap.dedent(text))
        search = os.pathsep.join(map(str, [ROOT / "python", *path]))
        process = subprocess.Popen(
            [python, script, *map(str, args)],
            env={**os.environ, "PYTHONPATH": search},
            cwd=self.directory,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.started.append(process)
        return process

    def run(self, text, *args, **how):
        process = self.start(text, *args, **how)
        stdout, stderr = process.communicate(timeout=90)
        assert process.returncode == 0, stdout + stderr
        return stdout


@pytest.fixture
def scripts(tmp_path):
    scripts = Scripts(tmp_path)
    yield scripts
    for process in scripts.started:
        with process:
            process.kill()
