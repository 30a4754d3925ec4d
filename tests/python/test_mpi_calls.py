"""MPI calls, with real mpi4py."""

import os
import sys
from pathlib import Path

import pytest

from harness import ROOT


def test_one_value_for_each_rank(pool):
    def total(x):
        from mpi4py import MPI

        world = MPI.COMM_WORLD
        print("rank", world.rank)
        return world.rank, world.allreduce(x)

    future = pool.options(ranks=3).submit(total, pool.submit(abs, -2))
    passed_on = pool.submit(lambda values: values, future)
    assert future.result() == passed_on.result() == [(0, 6), (1, 6), (2, 6)]
    assert sorted(future.stdout.splitlines()) == ["rank 0", "rank 1", "rank 2"]


def test_call_may_initialize_and_never_finalize(pool):
    def size():
        import mpi4py

        mpi4py.rc.initialize = False
        from mpi4py import MPI

        MPI.Init()
        return MPI.COMM_WORLD.size

    assert pool.options(ranks=2).submit(size).result() == [2, 2]


def test_one_rank_is_still_a_list(pool):
    future = pool.options(ranks=1).submit(abs, -1)
    assert future.result() == pool.submit(lambda x: x, future).result() == [1]


def test_exception_of_one_rank_ends_the_others(pool):
    def fail():
        from mpi4py import MPI

        if MPI.COMM_WORLD.rank == 1:
            raise LookupError("only here")
        MPI.COMM_WORLD.barrier()

    with pytest.raises(LookupError, match="only here") as caught:
        pool.options(ranks=2).submit(fail).result()
    assert f"in rank 1 on {os.uname().nodename}" in str(caught.value.__cause__)


@pytest.mark.parametrize("chunksize", [None, 2])
def test_map(pool, chunksize):
    results = pool.options(ranks=2).map(abs, [-1, -2, -3], chunksize=chunksize)
    assert list(results) == [[1, 1], [2, 2], [3, 3]]


def test_shell_holds_the_output_of_every_rank(pool):
    process = pool.options(ranks=3).shell("echo $SORTIE_RANK").result()
    assert sorted(process.stdout.split()) == ["0", "1", "2"]


def test_example(scripts):
    example = ROOT / "examples" / "mpi_calls.py"
    lines = scripts.run(example.read_text(), "--max-ranks", 2, "--seconds", 0).splitlines()
    assert sum(": done: 2 ranks on " in line for line in lines) == 32
    assert lines[-1].startswith("32 of 32 calls done")


def test_with_mpi_script_the_call_runs_once_and_gives_one_value(pool):
    def start_ranks():
        return sorted(os.popen("$SORTIE_MPIEXEC printenv SORTIE_RANK").read().split())

    assert pool.options(ranks=3, mpi="script").submit(start_ranks).result() == ["0", "1", "2"]


def test_later_ranks_of_a_function_start_with_numpy_and_draw_numbers_of_their_own(pool):
    def call():
        import numpy
        from mpi4py import MPI

        parent_had_it = b"SORTIE_PRELOAD" in Path("/proc/self/environ").read_bytes()
        return parent_had_it, MPI.COMM_WORLD.size, numpy.random.random()

    ranks = pool.options(ranks=2)
    calls = [ranks.submit(call).result() for _ in range(4)]
    assert calls[0][0][:2] == (False, 2)
    assert calls[-1][0][:2] == (True, 2)
    assert len({value[2] for values in calls for value in values}) == 8
    assert ranks.submit(lambda: "numpy" in sys.modules).result() == [False, False]


def test_a_function_that_does_anything_before_it_imports_numpy_always_imports_it_itself(pool):
    def call():
        found = "numpy" in sys.modules
        import numpy  # noqa: F401

        return found

    assert [pool.options(ranks=1).submit(call).result() for _ in range(4)] == [[False]] * 4
