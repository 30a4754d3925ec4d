"""Each real MPI under each launcher that can start it, on local workers."""

import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from running import printed, run, script, shell, survivors

from harness import lines, wait_until

TWO_BY_TWO = "--local-workers 2 --local-cpus 2"
HOST = socket.gethostname()
WORLD = "from mpi4py.MPI import COMM_WORLD as w; print(w.allgather(w.rank))"


@pytest.fixture(autouse=True)
def one_host(monkeypatch):
    monkeypatch.setenv("OMPI_MCA_btl", "^tcp")


@pytest.fixture
def open_mpi4py(mpi_program, monkeypatch):
    mpi_program("openmpi")
    monkeypatch.setenv("MPI4PY_LIBMPI", "libmpi.so.40")


@pytest.mark.parametrize(
    ("mpi", "launcher", "sign"),
    [
        ("intel", "auto", ""),
        ("openmpi", "auto", "OMPI_COMM_WORLD_RANK"),
        ("openmpi5", "auto", "PRTE_LAUNCHED"),
        ("mpich", "hydra", "MPI_LOCALRANKID"),
        ("intel", "hydra", "I_MPI_HYDRA_BRANCH_COUNT"),
        ("mpich", "openmpi", "OMPI_COMM_WORLD_RANK"),
    ],
)
def test_each_mpi_forms_one_world(mpi_program, mpi, launcher, sign):
    text = f"{mpi_program(mpi)} && [ -n ${{{sign or 'PMI_FD'}:?}} ]"
    assert shell(f"{TWO_BY_TWO} -n 3 --mpi {launcher}", text).stdout == "3 ranks sum to 3\n"
    assert not survivors()


def test_the_launcher_is_the_programs_own_whatever_is_on_the_path(mpi_program, monkeypatch):
    Path("bin").mkdir()
    for name in ("mpirun", "mpirun.openmpi", "orted"):
        script(f"bin/{name}", "echo 'mpirun (Open MPI) 4.1.0'; touch used")
    monkeypatch.setenv("PATH", str(Path("bin").resolve()), prepend=os.pathsep)
    assert run("--local-cpus 2 -n 2", mpi_program("openmpi")).stdout == "2 ranks sum to 1\n"
    assert not Path("used").exists()


def test_one_job_may_mix_mpis(mpi_program):
    commands = "".join(f"cd . && {mpi_program(mpi)}\n" for mpi in ("mpich", "openmpi", "intel"))
    done = run("--local-cpus 4 -n 2 --commands -", input=commands)
    assert printed(done) == ["2 ranks sum to 1"] * 3


def test_mpi4py_on_open_mpi_forms_one_world(open_mpi4py):
    assert printed(run(f"{TWO_BY_TWO} -n 3", sys.executable, "-c", WORLD)) == ["[0, 1, 2]"] * 3


@pytest.mark.parametrize("wrapper", ['exec "$(dirname "$0")/solver"', "cd bin\n./solver # -v"])
def test_open_mpi_is_found_behind_a_wrapper(mpi_program, wrapper):
    Path("bin").mkdir()
    Path("bin/solver").symlink_to(mpi_program("openmpi"))
    assert run("--local-cpus 2 -n 2", script("bin/wrapper", wrapper)).stdout == "2 ranks sum to 1\n"


@pytest.mark.parametrize(
    ("mpi", "flags", "wrapper"),
    [
        ("openmpi", "--local-cpus 2 -n 2", "exec $(cat name)"),
        ("openmpi", f"{TWO_BY_TWO} --nodes 2", "$(cat name); echo finished"),
        ("openmpi", "--local-cpus 2 -n 2 --mpi hydra", "OMPI_MCA_pml=ob1 $(cat name)"),
        ("openmpi5", "--local-cpus 2 -n 2", "OMPI_MCA_pml=ob1 $(cat name)"),
    ],
)
def test_open_mpi_behind_a_wrapper_fails_and_says_why(mpi_program, mpi, flags, wrapper):
    Path("name").write_text(str(mpi_program(mpi)))
    done = run(flags, script("wrapper", wrapper), code=None)
    assert done.returncode != 0
    assert "ranks sum" not in done.stdout
    assert done.stderr.endswith("separate one-rank jobs; add --mpi openmpi\n")


def test_a_hidden_open_mpi_runs_once_it_is_stated(mpi_program):
    Path("name").write_text(str(mpi_program("openmpi")))
    assert shell("--local-cpus 2 -n 2 --mpi openmpi", "$(cat name)").stdout == "2 ranks sum to 1\n"


@pytest.mark.parametrize("launcher", ["openmpi", "hydra"])
def test_a_launcher_leaves_ranks_their_own_cores_and_gpus(launcher):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("it needs two cores")
    text = "echo $SORTIE_RANK $CUDA_VISIBLE_DEVICES $(grep Cpus_allowed_list /proc/self/status)"
    flags = f"--local-cpus 2 --local-gpus 2 -n 2 --gpus-per-rank 1 --mpi {launcher}"
    first, second = (line.split() for line in printed(shell(flags, text)))
    assert (first[0], second[0]) == ("0", "1")
    assert first[1] != second[1]
    assert int(first[3]) != int(second[3])


@pytest.mark.parametrize(
    ("mpi", "launcher", "fault", "code", "reason"),
    [
        ("openmpi", "auto", "abort", 7, "called MPI_Abort with code 7"),
        ("openmpi", "auto", "exit", 3, "exited with code 3"),
        ("openmpi", "auto", "crash", 139, "was killed by SIGSEGV"),
        ("openmpi", "auto", "leave", 1, "(exited early|had exited)"),
        ("openmpi5", "auto", "abort", 7, "called MPI_Abort with code 7"),
        ("openmpi5", "auto", "exit", 3, "exited with code 3"),
        ("mpich", "hydra", "leave", None, "(exited early|had exited)"),
        ("mpich", "hydra", "abort", 7, "called MPI_Abort with code 7"),
    ],
)
def test_a_failing_rank_is_named_under_a_launcher(mpi_program, mpi, launcher, fault, code, reason):
    done = run(f"{TWO_BY_TWO} -n 3 --mpi {launcher}", mpi_program(mpi), fault, 2, code=code)
    assert re.search(f"rank 2 on {HOST} {reason}", done.stderr.splitlines()[-1])
    assert not survivors()


def test_a_rank_may_print_an_old_notice_of_an_abort(mpi_program):
    Path("log").write_text("MPI_ABORT was invoked on rank 1 in communicator C\nwith errorcode 7.\n")
    done = shell(f"{TWO_BY_TWO} -n 3", f"cat log >&2; {mpi_program('openmpi')}")
    assert done.stdout == "3 ranks sum to 3\n"


def shared_memory_of(pids):
    maps = "".join(Path(f"/proc/{pid}/maps").read_text() for pid in pids)
    return [Path(path) for path in re.findall(r"(/dev/shm/\S+)$", maps, re.M)]


@pytest.mark.parametrize("mpi", ["openmpi", "openmpi5"])
def test_a_cancel_leaves_no_process_and_no_shared_memory(background, mpi_program, mpi):
    flags = [*TWO_BY_TWO.split(), "-n", 3, "--stdout", "out"]
    process = background(*flags, mpi_program(mpi), "gate", "never")
    wait_until(lambda: len(lines(Path("out"))) == 3)
    segments = shared_memory_of(survivors())
    assert segments
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    assert not survivors()
    assert not [path for path in segments if path.exists()]


@pytest.mark.parametrize(
    ("mpi", "launcher"),
    [("mpich", "auto"), ("mpich", "hydra"), ("openmpi", "auto"), ("openmpi5", "auto")],
)
def test_ranks_that_never_reach_start_up_are_named(mpi_program, mpi, launcher):
    text = f"[ $SORTIE_RANK = 0 ] || sleep 600; {mpi_program(mpi)}"
    done = shell(f"{TWO_BY_TWO} -n 4 --mpi {launcher} --startup-time 3s", text, code=124)
    assert f"within 3s; missing: rank 1 on {HOST}; ranks 2-3 on {HOST};" in done.stderr
    assert not survivors()


@pytest.mark.parametrize("library", ["libmpich.so.12", "libmpi.so.40"])
def test_time_before_and_after_start_up_is_free(mpi_program, monkeypatch, library):
    mpi_program("openmpi")
    monkeypatch.setenv("MPI4PY_LIBMPI", library)
    code = "import time; from mpi4py import MPI; time.sleep(7 * MPI.COMM_WORLD.rank)"
    run("--local-cpus 2 -n 2 --startup-time 6s", sys.executable, "-c", code)


def test_none_starts_ranks_with_no_mpi():
    done = shell(f"{TWO_BY_TWO} --nodes 2 --mpi none", "echo $SORTIE_RANK $PMI_FD$OMPI_MCA_pml")
    assert printed(done) == ["0", "1"]


def test_a_launcher_that_is_not_there_says_what_to_do():
    done = run("--local-cpus 2 -n 2 --mpi srun", "true", code=1)
    assert "its worker is not in a Slurm job" in done.stderr


@pytest.mark.parametrize("mpi", ["openmpi", "openmpi5"])
def test_open_mpi_whose_environment_is_cleared_fails_its_task(mpi_program, mpi):
    wrapper = script("wrapper", 'exec env -i HOME="$HOME" PATH="$PATH" OMPI_MCA_btl=self "$@"')
    done = run("--local-cpus 2 -n 2", wrapper, mpi_program(mpi), code=1)
    assert done.stdout == "1 ranks sum to 0\n" * 2
    assert "no rank began MPI's start-up" in done.stderr


@pytest.mark.parametrize("mpi", ["openmpi", "openmpi5"])
def test_a_wrapper_cannot_hide_that_open_mpi_failed_to_start(mpi_program, mpi):
    Path("name").write_text(str(mpi_program(mpi)))
    done = run("--local-cpus 2 -n 2", script("wrapper", "$(cat name) &> /dev/null; true"), code=1)
    assert "add --mpi openmpi" in done.stderr


def test_a_hidden_program_whose_environment_is_cleared_is_seen_as_it_runs(mpi_program):
    """The look is periodic, so the program has to last for a few of them."""
    Path("name").write_text(str(mpi_program()))
    wrapper = script("wrapper", "env -i $(cat name) gate open | (read; sleep 1; touch open; cat)")
    done = run("--local-cpus 2 -n 2", wrapper, code=1)
    assert "mpich ran without the launcher's variables" in done.stderr


@pytest.mark.parametrize("compiler", ["mpicc.mpich", "mpicc.openmpi"])
def test_a_program_may_give_its_help_and_not_start_mpi(mpi_program, compiler):
    mpi_program(compiler.partition(".")[2])
    Path("help.c").write_text(
        "#include <mpi.h>\nint main(int n) { return n < 2 && MPI_Init(0, 0); }"
    )
    subprocess.run([compiler, "-w", "help.c", "-o", "solver"], check=True)
    run("--local-cpus 2 -n 2", "env", "./solver", "--help")


@pytest.mark.parametrize("launcher", ["auto", "pmi", "hydra"])
def test_a_wrapper_that_clears_the_environment_fails_its_task(mpi_program, launcher):
    wrapper = script("wrapper", 'exec env -i "$@"')
    done = run(f"--local-cpus 2 -n 2 --mpi {launcher}", wrapper, mpi_program(), code=1)
    assert "no rank began MPI's start-up" in done.stderr
    copies = run("--local-cpus 2 -n 2 --mpi none", wrapper, mpi_program())
    assert copies.stdout == "1 ranks sum to 0\n" * 2


def test_one_wrapper_may_run_another_mpi_in_each_directory(mpi_program):
    for mpi in ("mpich", "openmpi"):
        Path(mpi).mkdir()
        Path(mpi, "solver").symlink_to(mpi_program(mpi))
    wrapper = Path(script("wrapper", "./solver")).resolve()
    done = run("--local-cpus 2 -n 2 --each-line - --cwd {}", wrapper, input="mpich\nopenmpi\n")
    assert done.stdout == "2 ranks sum to 1\n" * 2


@pytest.mark.parametrize("launcher", ["auto", "hydra"])
def test_a_command_with_its_own_launcher_is_refused(mpi_program, launcher):
    done = run(
        f"--local-cpus 2 -n 2 --mpi {launcher}", "mpiexec.mpich", "-n", 2, mpi_program(), code=1
    )
    assert "each would run mpiexec.mpich again" in done.stderr


def test_open_mpis_ranks_print_to_a_terminal_that_changes_no_byte():
    Path("data").write_bytes(bytes(range(256)) * 4000)
    shell("--local-cpus 2 -n 2 --mpi openmpi --stdout out", "[ -t 1 ] && cat data")
    assert sorted(Path("out").read_bytes()) == sorted(Path("data").read_bytes() * 2)


def test_a_rank_that_fails_in_mpi_init_after_a_peer_has_left_names_that_peer():
    """Real Open MPI does this only now and then, when mpirun gives up before sortie does."""
    left = "until [ -s peer ] && ! [ -e /proc/$(cat peer) ]; do sleep 0.02; done"
    fails = f"{left}; echo '*** An error occurred in MPI_Init' >&2; exit 1"
    text = f"if [ $SORTIE_RANK = 1 ]; then echo $$ > peer; else {fails}; fi"
    done = shell("--local-cpus 2 -n 2 --mpi openmpi", text, code=1)
    assert f"after rank 1 on {HOST} had exited" in done.stderr


def test_a_rank_of_open_mpi_that_exits_before_start_up_is_named(mpi_program):
    text = f"[ $SORTIE_RANK = 1 ] || {mpi_program('openmpi')}"
    done = shell("--local-cpus 2 -n 2 --startup-time 12s", text, code=None)
    assert re.search(f"rank 1 on {HOST} (exited early|had exited)", done.stderr)
