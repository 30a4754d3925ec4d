"""The examples of MPI calls, RHAPSODY and mpi4py.futures, across the nodes of a real Slurm."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT

EXAMPLES = ROOT / "examples"
RHAPSODY = EXAMPLES / "rhapsody_mpi.py"
SMALL = "--max-ranks 3 --seconds 0"
each_library = pytest.mark.parametrize(
    "library", ["libmpich.so.12", "libmpi.so.40"], ids=["mpich", "openmpi"]
)


@pytest.fixture(params=["allocation", "blocks"])
def on_two_nodes(request, lab, allocate):
    """Runs a Python program whose tasks get two nodes of two cores."""

    def run(command):
        if request.param == "allocation":
            return allocate("salloc -N2 -c2", f"{sys.executable} {command}")
        Path("site.yaml").write_text(
            "pools: {p: {provider: slurm, nodes: 2, cpus: 2, walltime: 9m}}"
        )
        argv = [*lab.on("login"), "env", "SORTIE_SITE=site.yaml", sys.executable, *command.split()]
        done = subprocess.run(argv, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    return run


def assert_every_rhapsody_task_is_done_with_a_line_from_each_rank(done):
    widths = [min(int(width), 3) for width in runpy.run_path(RHAPSODY)["WIDTHS"].split()]
    tasks = re.findall(r"^task\S+ (\w+) with (\d+) ranks\n((?:    .*\n)*)", done.stdout, re.M)
    assert len(tasks) == len(widths) == 32
    for (state, returned, stdout), width in zip(tasks, widths):
        ranks, hosts = zip(*sorted(line.strip().split(" on ") for line in stdout.splitlines()))
        assert (state, int(returned)) == ("DONE", width)
        assert ranks == tuple(f"rank {rank} of {width}" for rank in range(width))
        assert width < 3 or set(hosts) == {"node1", "node2"}


def test_rhapsody_runs_on_the_workers_own_pmi(allocate):
    done = allocate("salloc -N2 -c2", f"{sys.executable} {RHAPSODY} {SMALL}")
    assert_every_rhapsody_task_is_done_with_a_line_from_each_rank(done)


@each_library
def test_rhapsody_runs_through_srun(on_two_nodes, monkeypatch, library):
    monkeypatch.setenv("MPI4PY_LIBMPI", library)
    done = on_two_nodes(f"{RHAPSODY} {SMALL} --mpi srun")
    assert_every_rhapsody_task_is_done_with_a_line_from_each_rank(done)


@each_library
def test_mpi_calls_run_through_srun(on_two_nodes, monkeypatch, library):
    monkeypatch.setenv("MPI4PY_LIBMPI", library)
    done = on_two_nodes(f"{EXAMPLES / 'mpi_calls.py'} {SMALL} --calls 4 --mpi srun")
    assert done.stdout.count("done: 3 ranks on node1, node2") == 4


@each_library
def test_the_communicator_of_a_pool_spans_the_allocation(allocate, monkeypatch, library):
    monkeypatch.setenv("MPI4PY_LIBMPI", library)
    done = allocate("salloc -N2 -c2", f"{sys.executable} {EXAMPLES / 'mpi4py_pool.py'}")
    assert done.stdout == "9592 primes among 100000 numbers\npi is 3.14159265, from 4 workers\n"
