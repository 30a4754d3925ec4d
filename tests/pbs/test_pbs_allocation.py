"""Inside a PBS or Torque allocation, `run` and an executor use all of its nodes by themselves."""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from harness import ROOT, lines, processes_with, wait_until

# Four tasks that end only when all have started. TMPDIR is the node's own.
FILL = """sortie run --array 1-4 --shell 'echo >> met
    until [ $(wc -l < met) -ge 4 ]; do sleep 0.02; done
    echo $(basename $TMPDIR) $PBS_JOBID $SORTIE_DEADLINE ${PBS_NODEFILE-none} $GREETING >> seen'"""


def allocate(scheduler, chunk, text):
    """Runs shell text in a job of two nodes, and waits for its end."""
    size = "nodes=2:ppn=2" if scheduler.flavour == "torque" else f"select=2:{chunk}"
    Path("job").write_text(f"#PBS -N mine -l {size},walltime=00:10:00\ncd {Path.cwd()}\n{text}\n")
    subprocess.run(["qsub", "job"], check=True, capture_output=True)
    ended = wait_until(lambda: lines(scheduler.dir / "1.head/exit"))
    assert ended == ["0"], (scheduler.dir / "1.head/output").read_text()
    wait_until(lambda: not processes_with(f"HOME={Path.home()}\0"))


def assert_both_nodes_were_filled():
    seen = [line.split() for line in lines(Path("seen"))]
    assert Counter(row[0] for row in seen) == {"node1": 2, "node2": 2}
    for _, job, deadline, nodefile, greeting in seen:
        assert (job, nodefile, greeting) == ("1.head", "none", "hello")
        assert 400 < int(deadline) - time.time() <= 600


@pytest.mark.parametrize(
    ("scheduler", "chunk"),
    [
        ("pbs", "ncpus=2"),
        ("pbs", "ncpus=2:mpiprocs=2"),
        ("pbs", "ncpus=2:ompthreads=1"),
        ("torque", ""),
    ],
    indirect=["scheduler"],
)
def test_run_fills_both_nodes(scheduler, chunk):
    allocate(scheduler, chunk, f"GREETING=hello {FILL}")
    assert_both_nodes_were_filled()
    assert len(scheduler.calls("pbsdsh")) == 1
    assert not list(Path.home().glob(".sortie/runs/*"))


@pytest.mark.parametrize("scheduler", ["pbs"], indirect=True)
def test_pals_is_the_launcher_where_there_is_one(scheduler, tmp_path, monkeypatch):
    scheduler.install(tmp_path / "pals/bin", "mpiexec")
    monkeypatch.setenv("PATH", str(tmp_path / "pals/bin"), prepend=os.pathsep)
    allocate(scheduler, "ncpus=2:mpiprocs=2", f"GREETING=hello {FILL}")
    assert_both_nodes_were_filled()
    assert not scheduler.calls("pbsdsh")
    for options in ("-n 2 --ppn 1", "--no-abort-on-failure", "--no-transfer"):
        assert options in scheduler.calls("mpiexec")[0]


def test_one_worker_on_each_node_with_no_key_in_arguments(scheduler):
    scheduler.fault("qstat", "qstat: cannot connect to server head (errno=15010)")
    look = "sortie workers --json > workers; cp $SORTIE_DIR/access.json /proc/$PPID/cmdline ."
    allocate(scheduler, "ncpus=2:mpiprocs=2", f"sortie run --shell '{look}'")
    assert [worker["cpus"] for worker in json.loads(Path("workers").read_text())] == [2, 2]
    key = json.loads(Path("access.json").read_text())["key"]
    arguments = Path("cmdline").read_text() + scheduler.calls("pbsdsh")[0]
    assert "\0worker\0" in arguments
    assert key not in arguments


@pytest.mark.parametrize("scheduler", ["pbs"], indirect=True)
def test_an_executor_uses_both_nodes(scheduler):
    Path("use.py").write_text("""
import os, time, sortie

def meet(_):
    node = os.path.basename(os.environ["TMPDIR"])
    os.mkdir(node + ".here")
    while not (os.path.exists("node1.here") and os.path.exists("node2.here")):
        time.sleep(0.02)
    return node

with sortie.Executor() as executor:
    futures = [executor.submit(meet, n) for n in range(2)]
    print(*sorted(future.result() for future in futures))
""")
    allocate(scheduler, "ncpus=1", f"PYTHONPATH={ROOT / 'python'} {sys.executable} use.py > out")
    assert lines(Path("out")) == ["node1 node2"]
