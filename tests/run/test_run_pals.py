"""The launcher and the network of HPE's machines, against the stand-in tests/programs/pals.py."""

import os
import socket
import subprocess
from pathlib import Path

import pytest
from running import printed, run, script, shell, survivors

from harness import ROOT, lines

HOST = socket.gethostname()
TWO_BY_TWO = "--local-workers 2 --local-cpus 2"


@pytest.fixture
def aurora(pals, monkeypatch):
    """A program with the libraries of Aurora's MPICH, in a PBS job."""
    monkeypatch.setenv("PBS_JOBID", "1.head")
    for library in ("libmpi.so.12", "libpmix.so.2"):
        subprocess.run(["cc", "-shared", "-xc", "/dev/null", "-o", library], check=True)
    source = ROOT / "tests/programs/pmix_mpich.c"
    linked = ["-L.", "-Wl,--no-as-needed,--disable-new-dtags,-rpath,$ORIGIN"]
    linked += ["-l:libmpi.so.12", "-l:libpmix.so.2"]
    subprocess.run(["cc", source, "-o", "solver", *linked], check=True)
    return "./solver"


@pytest.mark.usefixtures("pals")
@pytest.mark.parametrize("workers", ["--local-cpus 3", TWO_BY_TWO])
def test_each_rank_gets_its_host_and_its_descriptor(workers):
    text = "echo $SORTIE_RANK $PALS_RANKID $PLACED_ON >&$PALS_FD"
    shell(f"{workers} -n 3 --mpi pals", text)
    for rank in range(3):
        assert lines(Path(f"from{rank}")) == [f"{rank} {rank} {HOST}"]


@pytest.mark.parametrize("ranks", [1, 2])
def test_an_mpich_that_was_built_for_pmix_is_given_that(aurora, ranks):
    assert printed(run(f"--local-cpus 2 -n {ranks}", aurora)) == ["joined"] * ranks


def test_the_submitters_pals_pmi_reaches_a_program_that_a_wrapper_hides(aurora, monkeypatch):
    monkeypatch.setenv("PALS_PMI", "pmix")
    wrapper = script("wrapper", "exec ./$(echo revlos | rev)")
    assert printed(run("--local-cpus 2 -n 2", wrapper)) == ["joined"] * 2


def test_ranks_that_would_each_run_alone_do_not_start(aurora, monkeypatch):
    monkeypatch.setenv("MPIEXEC_IS_DEAF", "1")
    done = run("--local-cpus 2 -n 2", aurora, code=1)
    assert "would have run as separate one-rank jobs" in done.stderr
    assert done.stdout == ""


def test_ranks_that_run_alone_under_a_stated_pmi_fail_their_task(aurora):
    done = run("--local-cpus 2 -n 2 --mpi pmi", "env", "-u", "PMI_FD", aurora, code=1)
    assert done.stdout == "alone\n" * 2
    assert "separate one-rank jobs" in done.stderr


def test_one_rank_whose_launcher_is_absent_gets_no_foreign_pmi(aurora, binary, monkeypatch):
    monkeypatch.setenv("PATH", str(binary.parent))
    assert run("-n 1", aurora).stdout == "alone\n"


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("echo no VNIs available >&2; exit 9", "mpiexec exited with code 9"),
        ("sleep 600", f"mpiexec did not start all ranks within 1s; missing: ranks 0-1 on {HOST}"),
    ],
)
def test_a_launcher_that_fails_or_stalls_is_named(monkeypatch, body, reason):
    script("mpiexec", f'[ "$1" != --version ] || exec echo mpiexec version 1.2.12\n{body}')
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)
    done = run("--local-cpus 2 -n 2 --mpi pals --startup-time 1s", "true", code=None)
    assert reason in done.stderr.splitlines()[-1]
    assert not survivors()


@pytest.mark.usefixtures("pals")
def test_a_launcher_that_stays_after_its_ranks_is_ended(monkeypatch):
    monkeypatch.setenv("MPIEXEC_LINGERS", "1")
    text = "[ $SORTIE_RANK != 2 ] || { sleep 4; echo last; }"
    assert shell(f"{TWO_BY_TWO} -n 3 --mpi pals --startup-time 3s", text).stdout == "last\n"
    assert not survivors()


@pytest.mark.usefixtures("pals")
@pytest.mark.parametrize("launcher", ["none", "pals"])
def test_each_rank_has_the_slingshot_access_of_its_own_worker(cluster, monkeypatch, launcher):
    cluster("up", "--local-workers", 0)
    for service in "57":
        cluster.add_worker("--cpus", 1, env={**os.environ, "SLINGSHOT_SVC_IDS": service})
    monkeypatch.setenv("SLINGSHOT_SVC_IDS", "9")
    monkeypatch.setenv("SLINGSHOT_VNIS", "9")
    show = "echo $SLINGSHOT_SVC_IDS$SLINGSHOT_VNIS"
    assert printed(cluster("run", "-n", 2, "--mpi", launcher, "--shell", show)) == ["5", "7"]
