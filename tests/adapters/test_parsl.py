"""Real Parsl. Each program has no network but loopback, and Parsl's usage tracking is off."""

import socket
import subprocess
import sys

import pytest

from harness import OFFLINE, ROOT, alive

PRELUDE = """
import os, sys, time
from pathlib import Path

import parsl
from parsl import bash_app, join_app, python_app
from parsl.app.errors import BashExitFailure
from parsl.dataflow.errors import DependencyError
from parsl.executors.errors import InvalidResourceSpecification

from sortie import TaskError
from sortie.parsl import SortieExecutor

def load(retries=0, **cluster):
    executors = [SortieExecutor(**cluster)]
    return parsl.load(parsl.Config(executors=executors, retries=retries, usage_tracking=0))

@python_app
def call(function, *args, parsl_resource_specification={}):
    return function(*args)

@bash_app
def shell(text, stdout=None, parsl_resource_specification={}):
    return text
"""


@pytest.fixture
def python(tmp_path):
    def run(*args):
        command = [*OFFLINE, sys.executable, *args]
        return subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()

    return run


def test_the_example(python, tmp_path):
    (tmp_path / "a b").write_text("To be, or not to be.\n")
    (tmp_path / "c").write_text("Not to be, to be, TO\n")
    assert python(ROOT / "examples/parsl_words.py", "a b", "c") == [
        "5 to",
        "4 be",
        "2 not",
        "ranks ran on" + f" {socket.gethostname()}" * 2,
    ]


def test_apps_draw_numbers_of_their_own(python):
    script = """
from random import random

@python_app
def draw():
    return random()

with load(max_tasks_per_child=1):
    futures = [app for _ in range(4) for app in (draw(), call(random))]
    print(len({future.result() for future in futures}))
"""
    assert python("-c", PRELUDE + script) == ["8"]


def test_apps_their_failures_and_their_resources(python, tmp_path, mpi_program):
    program = """
@join_app
def twice(x):
    return call(lambda y: 2 * y, x)

def crash_once():
    if not os.path.exists("crashed"):
        Path("crashed").touch()
        os._exit(9)
    return "second try"

def needs(**specification):
    return {"parsl_resource_specification": specification}

with load(retries=1, local_workers=2, local_cpus=2):
    assert twice(call(len, "abc")).result() == 6
    raised = call(int, "x")
    assert type(raised.exception()) is ValueError
    assert type(call(abs, raised).exception()) is DependencyError
    failed = shell("exit 3").exception()
    assert (type(failed), failed.exitcode) == (BashExitFailure, 3)
    assert call(crash_once).result() == "second try"

    sized = needs(cores=2, memory=500, disk=1, priority=1.5, running_time_min=5, env={"A": "b"})
    assert call(lambda: os.environ["SORTIE_CPUS"] + os.environ["A"], **sized).result() == "2b"
    refused = call(int, **needs(num_node=2)).exception()
    assert type(refused) is InvalidResourceSpecification and "num_node" in str(refused)
    assert type(call(int, **needs(num_nodes=3)).exception()) is TaskError
    for argument, advice in {"provider": "site=", "max_workers_per_node": "max_tasks_per"}.items():
        try:
            sys.exit(SortieExecutor(**{argument: 1}))
        except TypeError as refusal:
            assert advice in str(refusal)

    text = f"echo $PARSL_RANKS_PER_NODE; $PARSL_MPI_PREFIX {sys.argv[1]}"
    assert shell(text, stdout="mpi.out", **needs(num_nodes=2, num_ranks=4)).result() == 0
    launch = lambda: os.popen("$PARSL_MPIEXEC_PREFIX echo rank").read().split()
    assert call(launch, **needs(num_nodes=1, ranks_per_node=2)).result() == ["rank"] * 2

    shell("echo $$ > pid.new; mv pid.new pid; exec sleep 600")
    while not os.path.exists("pid"):
        time.sleep(0.01)
"""
    python("-c", PRELUDE + program, mpi_program())
    assert (tmp_path / "mpi.out").read_text() == "2\n4 ranks sum to 6\n"
    assert not alive(int((tmp_path / "pid").read_text())), "cleanup left an app running"
