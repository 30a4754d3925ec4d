"""MPI tasks on local workers, started by their own PMI, with real MPICH."""

import re
import socket
import sys
from pathlib import Path

import pytest
from running import meet, printed, run, shell, survivors

from harness import lines, wait_until

TWO_BY_TWO = "--local-workers 2 --local-cpus 2"
HOST = socket.gethostname()


@pytest.mark.parametrize(
    ("flags", "ranks"),
    [
        ("-n 1", 1),
        ("--local-cpus 3 -n 3", 3),
        (f"{TWO_BY_TWO} --ranks 3", 3),
        (f"{TWO_BY_TWO} --nodes 2 --ranks-per-node 2 --mpi pmi", 4),
        ("--local-workers 3 --local-cpus 2 --nodes 3", 3),
    ],
)
def test_the_ranks_form_one_world(mpi_program, flags, ranks):
    assert run(flags, mpi_program()).stdout == f"{ranks} ranks sum to {sum(range(ranks))}\n"


def test_mpi4py_forms_one_world():
    code = "from mpi4py.MPI import COMM_WORLD as w; print(w.allgather(w.rank))"
    assert printed(run(f"{TWO_BY_TWO} -n 3", sys.executable, "-c", code)) == ["[0, 1, 2]"] * 3


def test_each_row_may_have_its_own_width(mpi_program):
    done = run(f"{TWO_BY_TWO} --each-row - --ranks {{n}}", mpi_program(), input="n\n1\n3\n2\n")
    assert printed(done) == ["1 ranks sum to 0", "2 ranks sum to 1", "3 ranks sum to 3"]


def test_a_rank_sees_its_place():
    text = "echo $SORTIE_RANK/$SORTIE_RANKS $SORTIE_LOCAL_RANK $OMP_NUM_THREADS $SORTIE_HOSTS"
    done = shell("--local-workers 2 --local-cpus 4 --ranks 4 --cpus-per-rank 2", text)
    assert printed(done) == [f"{rank}/4 {rank % 2} 2 {HOST},{HOST}" for rank in range(4)]


def test_ranks_alone_take_as_few_nodes_as_can_be():
    done = run("--local-workers 3 --local-cpus 3 --ranks 3", "printenv", "SORTIE_LOCAL_RANK")
    assert printed(done) == ["0", "1", "2"]


def test_the_ranks_of_a_task_share_a_port_that_no_other_task_has():
    done = shell("--local-cpus 4 --array 1-2 -n 2", f"{meet(4)}; echo {{index}} $SORTIE_PORT")
    first, second = (int(line.split()[1]) for line in sorted(set(printed(done))))
    assert 1024 < first != second > 1024


def test_two_tasks_share_a_worker(background, mpi_program):
    flags = ["--local-cpus", 4, "--array", "1-2", "-n", 2, "--stdout", "out{index}"]
    process = background(*flags, mpi_program(), "gate", "go")
    wait_until(lambda: len(lines(Path("out1")) + lines(Path("out2"))) == 4)
    Path("go").touch()
    assert process.wait() == 0
    for path in ("out1", "out2"):
        assert sorted(lines(Path(path))) == ["2 ranks sum to 1", "rank 0 waits", "rank 1 waits"]


@pytest.mark.parametrize("workers", ["--local-cpus 3", TWO_BY_TWO])
@pytest.mark.parametrize(
    ("fault", "code", "reason"),
    [
        ("abort", 7, "called MPI_Abort with code 7"),
        ("crash", 139, "was killed by SIGSEGV"),
        ("exit", 3, "exited with code 3"),
        ("leave", 1, "exited early, without MPI_Finalize"),
    ],
)
def test_a_failing_rank_is_named_and_leaves_no_peer(mpi_program, workers, fault, code, reason):
    done = run(f"{workers} -n 3", mpi_program(), fault, 2, code=code)
    assert f"rank 2 on {HOST} {reason}" in done.stderr.splitlines()[-1]
    assert not survivors()


def test_peers_that_ignore_sigterm_do_not_hold_up_a_failure(mpi_program):
    text = f"""trap '' TERM; [ $SORTIE_RANK = 2 ] || exec {mpi_program()} exit 2
        {mpi_program()} exit 2; exit 3"""
    shell(f"{TWO_BY_TWO} -n 3", text, code=3)
    assert not survivors()


def test_a_rank_that_never_joins_does_not_hang_the_others(mpi_program):
    done = shell(f"{TWO_BY_TWO} --nodes 2", f"[ $SORTIE_RANK = 1 ] || {mpi_program()}", code=1)
    assert f"rank 1 on {HOST} exited early" in done.stderr


def test_a_retry_starts_a_new_world(mpi_program):
    text = f"{mpi_program()} $([ $SORTIE_ATTEMPT = 2 ] || echo exit 1)"
    assert shell(f"{TWO_BY_TWO} --nodes 2 --retries 1", text).stdout == "2 ranks sum to 1\n"


def test_the_lines_of_ranks_never_mix():
    done = shell(f"{TWO_BY_TWO} -n 4", f"printf $SORTIE_RANK; {meet(4)}; echo $SORTIE_RANK")
    assert printed(done) == ["00", "11", "22", "33"]


def test_all_nodes_agree_on_what_creates_skips():
    flags = (
        "--local-workers 4 --local-cpus 1 --nodes 4 --array 1-30 --stdout {index} --creates {index}"
    )
    Path("7").write_text("earlier\n")
    run(flags, "printenv", "SORTIE_RANK")
    for index in range(1, 31):
        assert sorted(lines(Path(str(index)))) == (["earlier"] if index == 7 else list("0123"))
    assert {path.name for path in Path().iterdir()} == {".sortie-creates", *map(str, range(1, 31))}


def test_creates_goes_with_real_ranks_on_several_nodes(mpi_program):
    run(f"{TWO_BY_TWO} --nodes 2 --stdout out --creates out", mpi_program())
    assert Path("out").read_text() == "2 ranks sum to 1\n"


def test_one_rank_of_open_mpi_is_a_true_world(mpi_program):
    assert run("-n 1", mpi_program("openmpi")).stdout == "1 ranks sum to 0\n"


def test_a_rank_that_prints_its_environment_is_not_taken_for_open_mpi():
    done = shell("--local-cpus 2 -n 2", "env; exit 3", code=3)
    assert re.search(r"rank [01] on \S+ exited with code 3", done.stderr)
