"""--mpi script, and --silence."""

import socket
import subprocess
from pathlib import Path

from running import printed, shell, survivors

import sortie
from harness import lines

THREE_RANKS = "--local-workers 2 --local-cpus 2 -n 3"
SCRIPT = f"{THREE_RANKS} --mpi script"


def test_a_script_runs_once_and_starts_worlds_of_any_mpi(mpi_program):
    text = f"""echo $SORTIE_RANKS
        $SORTIE_MPIEXEC {mpi_program()} | tr a-z A-Z
        $SORTIE_MPIEXEC -n 2 {mpi_program("openmpi")}
        $SORTIE_MPIEXEC {mpi_program()}"""
    assert shell(SCRIPT, text).stdout.splitlines() == [
        "3",
        "3 RANKS SUM TO 3",
        "2 ranks sum to 1",
        "3 ranks sum to 3",
    ]


def test_ranks_get_the_scripts_directory_variables_and_input():
    Path("inner").mkdir()
    rank = "echo $SORTIE_RANK $(basename $PWD) $NEW ${OLD-gone} $(cat)"
    text = f"cd inner; unset OLD; echo fed | NEW=set $SORTIE_MPIEXEC sh -c '{rank}'"
    done = shell(f"{SCRIPT} --env OLD=1", text)
    assert printed(done) == ["0 inner set gone fed", "1 inner set gone", "2 inner set gone"]


def test_all_output_of_other_nodes_reaches_the_scripts_pipe():
    assert shell(SCRIPT, "$SORTIE_MPIEXEC seq 500000 | wc -l").stdout == "1500000\n"


def test_a_world_that_fails_leaves_the_script_to_decide(mpi_program):
    text = f"$SORTIE_MPIEXEC {mpi_program()} abort 2 || echo $?; $SORTIE_MPIEXEC {mpi_program()}"
    done = shell(SCRIPT, text)
    assert done.stdout == "7\n3 ranks sum to 3\n"
    assert f"rank 2 on {socket.gethostname()} called MPI_Abort with code 7" in done.stderr


def test_ranks_end_with_their_mpiexec_and_with_the_script():
    start = "$SORTIE_MPIEXEC sh -c 'echo $$ >> pids; exec sleep 600' &"
    await_ranks = "until [ $(cat pids | wc -l) = {} ]; do sleep 0.02; done"
    text = f"touch pids; {start} {await_ranks.format(3)}; kill $!; {start} {await_ranks.format(6)}"
    shell(SCRIPT, text)
    assert not survivors()


def test_more_ranks_than_the_task_holds_are_refused():
    done = shell(SCRIPT, "$SORTIE_MPIEXEC -n 4 true", code=2)
    assert "the task holds 3 ranks, so 4 cannot start" in done.stderr


def test_silence_ends_a_task_also_when_it_prints_to_a_file():
    done = shell("--silence 1s --stdout out", "echo once; sleep 600", code=124)
    assert "it printed nothing for 1s" in done.stderr
    assert lines(Path("out")) == ["once"]


def test_one_rank_that_prints_keeps_all_nodes_going():
    chatter = "for n in $(seq 40); do echo $n; sleep 0.1; done"
    text = f"case $SORTIE_RANK in 0) exit;; 2) {chatter};; esac; sleep 600"
    done = shell(f"{THREE_RANKS} --silence 3s", text, code=124)
    assert done.stdout.split() == [str(n + 1) for n in range(40)]
    assert not survivors()


def test_a_python_call_as_a_script_runs_once():
    def start():
        return subprocess.getoutput("$SORTIE_MPIEXEC printenv SORTIE_RANK | sort")

    with sortie.Executor(local_workers=2, local_cpus=2) as pool:
        assert pool.options(ranks=3, mpi="script").submit(start).result() == "0\n1\n2"


def test_ranks_that_print_into_a_file_of_the_script_are_not_silent():
    ranks = "sh -c 'for n in $(seq 40); do echo $n; sleep 0.1; done'"
    shell(f"{SCRIPT} --silence 3s", f"$SORTIE_MPIEXEC {ranks} > log")
    assert len(lines(Path("log"))) == 120


def test_ranks_end_when_their_reader_goes():
    assert (
        shell(SCRIPT, "$SORTIE_MPIEXEC yes | head -1; echo ${PIPESTATUS[0]}").stdout == "y\n141\n"
    )


def test_a_script_that_starts_no_ranks_is_warned():
    assert "never ran $SORTIE_MPIEXEC" in shell(SCRIPT, "true").stderr
