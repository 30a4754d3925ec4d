"""Real launchers across the nodes of a real Slurm allocation, which have no ssh between them."""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from harness import ROOT, Lab, lines, processes_with, sortie

pytestmark = pytest.mark.every_slurm

LIBRARIES = {"mpich": "libmpich.so.12", "openmpi": "libmpi.so.40"}
MELT = Path("/usr/share/lammps/examples/melt/in.melt")


@pytest.mark.parametrize(
    ("mpi", "launcher"),
    [
        ("openmpi", "auto"),
        ("openmpi5", "auto"),
        ("intel", "auto"),
        ("mpich", "hydra"),
        ("intel", "hydra"),
        ("mpich", "srun"),
        ("openmpi", "srun"),
    ],
)
def test_tasks_share_and_span_nodes_under_each_launcher(allocate, mpi_program, mpi, launcher):
    rank = f"echo {{index}} $SORTIE_RANK $SORTIE_HOSTS $(hostname) >> ranks; {mpi_program(mpi)}"
    flags = f"--array 1-2 -n 3 --nodes 2 --mpi {launcher}"
    done = allocate("salloc -N2 -c3", f"sortie run {flags} --shell '{rank}'")
    assert done.stdout == "3 ranks sum to 3\n" * 2
    for _, rank, hosts, host in map(str.split, lines(Path("ranks"))):
        assert host == hosts.split(",")[int(rank) // 2]


@pytest.mark.parametrize("launcher", ["openmpi", "srun"])
def test_a_rank_that_fails_on_another_node_is_named(allocate, mpi_program, launcher):
    rank = f"hostname > host$SORTIE_RANK; exec {mpi_program('openmpi')} exit 1"
    text = f"sortie run --nodes 2 --mpi {launcher} --shell '{rank}'"
    done = allocate("salloc -N2", text, code=3)
    assert f"rank 1 on {lines(Path('host1'))[0]} exited with code 3" in done.stderr


@pytest.mark.parametrize(
    ("mpi", "launcher"), [("openmpi", "auto"), ("openmpi5", "auto"), ("openmpi", "srun")]
)
def test_a_rank_that_aborts_on_another_node_is_named(allocate, mpi_program, mpi, launcher):
    text = f"sortie run --nodes 2 --mpi {launcher} {mpi_program(mpi)} abort 1"
    done = allocate("salloc -N2", text, code=7)
    assert re.search(r"rank 1 on node\d called MPI_Abort with code 7", done.stderr)


@pytest.mark.parametrize("mpi", ["mpich", "openmpi"])
def test_ranks_that_each_run_alone_under_srun_fail_their_task(allocate, mpi_program, mpi):
    clean = "env -i PATH=/usr/bin:/bin OMPI_MCA_btl=self"
    text = f"sortie run --nodes 2 --mpi srun -- {clean} {mpi_program(mpi)}"
    assert "no rank began MPI's start-up" in allocate("salloc -N2", text, code=1).stderr


LATE_RANK = """
import os, time
from mpi4py import MPI

if MPI.COMM_WORLD.rank == 1:
    time.sleep(1)
    open("came", "w").close()
MPI.Finalize()
print(os.path.exists("came"))
"""


def test_open_mpis_ranks_wait_for_those_of_other_nodes_under_srun(allocate, monkeypatch):
    """MPI_Finalize has the same fence as the end of MPI_Init, and there a rank can be made late."""
    monkeypatch.setenv("MPI4PY_LIBMPI", LIBRARIES["openmpi"])
    Path("late.py").write_text(LATE_RANK)
    done = allocate("salloc -N2", f"sortie run --nodes 2 --mpi srun {sys.executable} late.py")
    assert done.stdout.split() == ["True", "True"]


def test_a_tasks_own_choice_of_slurms_fence_wins(allocate):
    flags = "--nodes 2 --mpi srun --env SLURM_PMIX_FENCE=mixed"
    done = allocate("salloc -N2", f"sortie run {flags} printenv SLURM_PMIX_FENCE")
    assert done.stdout.split() == ["mixed", "mixed"]


@pytest.mark.parametrize("mpi", LIBRARIES)
def test_a_rank_that_leaves_early_under_srun_is_named(allocate, mpi_program, mpi):
    text = f"sortie run --nodes 2 --mpi srun {mpi_program(mpi)} leave 1"
    assert re.search(r"rank 1 on node\d exited early", allocate("salloc -N2", text, code=1).stderr)


@pytest.mark.parametrize("launcher", ["openmpi", "srun"])
def test_a_cancel_leaves_no_rank_daemon_or_step(allocate, mpi_program, launcher):
    program = mpi_program("openmpi")
    text = f"""touch waiting
        sortie run --nodes 2 --mpi {launcher} --stdout waiting {program} gate never &
        until [ $(wc -l < waiting) = 2 ]; do sleep 0.05; done
        kill -INT $!; wait $!
        while squeue -hs -o %j | grep -q sortie; do sleep 0.05; done"""
    allocate("salloc -N2", text)
    assert not processes_with(f"HOME={Path.home()}\0")


@pytest.mark.parametrize(
    ("mpi", "launcher"), [("openmpi", "auto"), ("mpich", "srun"), ("openmpi", "srun")]
)
def test_python_calls_run_under_each_launcher(allocate, monkeypatch, mpi, launcher):
    monkeypatch.setenv("MPI4PY_LIBMPI", LIBRARIES[mpi])
    example = f"{ROOT}/examples/mpi_calls.py --calls 4 --max-ranks 3 --seconds 0 --mpi {launcher}"
    *calls, total = allocate("salloc -N2 -c2", f"{sys.executable} {example}").stdout.splitlines()
    assert Counter(call.partition(": ")[2] for call in calls) == {
        "done: 3 ranks on node1, node2": 4
    }
    assert total.startswith("4 of 4 calls done")


POOL = """
import socket, sys
from mpi4py.futures import MPICommExecutor, MPIPoolExecutor, get_comm_workers

def meet(_):
    return get_comm_workers().allgather(socket.gethostname())

if __name__ == "__main__":
    with globals()[sys.argv[1]]() as pool:
        if pool is not None:
            print(*sorted([socket.gethostname(), *list(pool.map(meet, range(2)))[0]]))
"""


@pytest.mark.parametrize("mpi", LIBRARIES)
@pytest.mark.parametrize(
    "command", ["pool.py MPICommExecutor", "-m mpi4py.futures pool.py MPIPoolExecutor"]
)
@pytest.mark.one_slurm
def test_the_executors_of_mpi4py_run_across_nodes(allocate, monkeypatch, mpi, command):
    monkeypatch.setenv("MPI4PY_LIBMPI", LIBRARIES[mpi])
    Path("pool.py").write_text(POOL)
    done = allocate("salloc -N3", f"sortie run -n 3 -- {sys.executable} {command}")
    assert done.stdout == "node1 node2 node3\n"


def test_a_script_starts_ranks_on_every_node(allocate, mpi_program):
    text = f"$SORTIE_MPIEXEC hostname | sort; $SORTIE_MPIEXEC {mpi_program('openmpi')}"
    done = allocate("salloc -N2", f"sortie run --nodes 2 --mpi script --shell '{text}'")
    assert done.stdout == "node1\nnode2\n2 ranks sum to 1\n"


def energies(log):
    return re.search(r"^Step .*?(?=^Loop)", Path(log).read_text(), re.M | re.S)[0]


@pytest.mark.one_slurm
def test_a_sweep_of_lammps_gives_the_energies_of_plain_mpirun(allocate, monkeypatch):
    if not MELT.exists():
        pytest.skip("Debian's lammps-examples is not installed")
    Path("in.melt").write_text(MELT.read_text().replace("create 3.0", "create ${heat}"))
    cases = [(2, 1, "2.0"), (2, 1, "2.5"), (3, 1, "3.0"), (4, 2, "3.5")]
    Path("cases").write_text("ranks,nodes,heat\n" + "".join(f"{r},{n},{h}\n" for r, n, h in cases))
    lammps = "lmp -in in.melt -screen none -var heat {heat} -log {name}{heat}"
    flags = "--each-row cases --ranks {ranks} --nodes {nodes}"
    allocate("salloc -N2 -c6", f"sortie run {flags} {lammps.replace('{name}', 'ours')}")
    for ranks, _, heat in cases:
        mpirun = f"mpirun.openmpi --allow-run-as-root --oversubscribe -n {ranks} "
        subprocess.run((mpirun + lammps.format(name="plain", heat=heat)).split(), check=True)
        assert energies(f"ours{heat}") == energies(f"plain{heat}")
    assert len({energies(f"ours{heat}") for _, _, heat in cases}) == len(cases)


def test_a_block_that_has_used_its_steps_gives_way_to_another(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LAB_SLURM_CONF", "MaxStepCount=3")
    Path("site.yaml").write_text("pools: {a: {provider: slurm, cpus: 2, walltime: 5m, mpi: srun}}")
    limited = Lab(tmp_path / "slurm", lab.version)
    limited.do("up", 1)
    try:
        run = ["run", "--site", "site.yaml", "--array", "1-4", "-n", 2]
        rank = ["sh", "-c", "echo $SLURM_JOB_ID.$SLURM_STEP_ID"]
        done = sortie(*run, "--", *rank, prefix=limited.on("login"))
        script = ["--mpi", "script", "--shell", "$SORTIE_MPIEXEC printenv SLURM_JOB_ID"]
        scripted = sortie(*run, *script, prefix=limited.on("login"))
    finally:
        limited.do("down")
    assert sorted(set(done.stdout.split())) == ["1.0", "1.1", "1.2", "2.0"]
    assert Counter(scripted.stdout.split()) == {"3": 6, "4": 2}
