import shlex
import subprocess
from pathlib import Path

import pytest

from harness import Cluster, lines, wait_until


def empty_the_queue(lab):
    subprocess.run([*lab.on("login"), "scancel", "--me"], check=True)
    # Which nodes the next test gets depends on all being idle.
    wait_until(lambda: not subprocess.check_output([*lab.on("login"), "squeue", "--noheader"]))


@pytest.fixture
def standing(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cluster = Cluster(tmp_path / "cluster", lab.on("login"))
    yield cluster
    cluster.close()
    empty_the_queue(lab)


@pytest.fixture
def allocate(lab, tmp_path, monkeypatch):
    """Runs shell text in an allocation that is asked for as in "sbatch -N2"."""
    monkeypatch.chdir(tmp_path)

    def run(request, text, code=0):
        Path("job").write_text(f"#!/bin/bash\n({text}) > out 2> err\necho $? > code\n")
        Path("job").chmod(0o755)
        Path("code").unlink(missing_ok=True)
        submit = [*lab.on("login"), *shlex.split(request), "./job"]
        subprocess.run(submit, check=True, stdin=subprocess.DEVNULL, timeout=150)
        wait_until(lambda: lines(Path("code")), 150)  # `sbatch --wait` looks only every few seconds
        done = subprocess.CompletedProcess(text, int(Path("code").read_text()))
        done.stdout, done.stderr = Path("out").read_text(), Path("err").read_text()
        assert done.returncode == code, done.stderr
        return done

    yield run
    empty_the_queue(lab)
