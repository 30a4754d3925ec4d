"""Inside a real Slurm allocation, `run` and an executor use all of its nodes by themselves."""

import os
import signal
import sys
from collections import Counter
from pathlib import Path

import pytest

from harness import ROOT, lines, processes_with, sortie, wait_until

pytestmark = pytest.mark.every_slurm


def fill(count, flags="", show="hostname"):
    """A run whose tasks end only when all have started."""
    meet = f"echo >> met; until [ $(wc -l < met) -ge {count} ]; do sleep 0.05; done"
    return f"sortie run --array 1-{count} {flags} --shell '{meet}; {show}'"


def assert_nothing_is_left():
    wait_until(lambda: not processes_with(f"HOME={Path.home()}\0"))
    assert not list(Path.home().glob(".sortie/runs/*"))


@pytest.mark.parametrize(
    ("request_", "cores"),
    [
        ("sbatch -N3 --exclusive", [8, 8, 8]),
        ("sbatch -N2", [1, 1]),
        ("sbatch -N2 --ntasks-per-node=2 --cpus-per-task=3 --mem-per-cpu=100M", [6, 6]),
        ("sbatch -n11", [3, 8]),
        ("sbatch --array=4 -c3", [3]),
        ("salloc -N2 --ntasks-per-node=2", [2, 2]),
        ("salloc -n10", [2, 8]),
        ("salloc -N2 -n2 -c2 srun -N1 -n1", [2, 2]),
    ],
)
def test_every_core_of_the_allocation_is_used_and_no_other(allocate, request_, cores):
    total = sum(cores)
    done = allocate(request_, f"{fill(total)} && sortie run -n {total + 1} true", code=2)
    assert sorted(Counter(done.stdout.split()).values()) == cores
    assert f"hold only {total}; ask for less, or for a larger allocation" in done.stderr
    assert_nothing_is_left()


def test_the_allocations_memory_and_end_are_known(allocate):
    text = (
        "sortie run --shell 'echo $((SORTIE_DEADLINE - $(date +%s)))' && sortie run --mem 1G true"
    )
    done = allocate("sbatch --mem=500M --time=10", text, code=2)
    assert 400 < int(done.stdout) <= 600
    assert "the most is 500M" in done.stderr


@pytest.mark.parametrize(
    ("request_", "gpus"),
    [
        ("sbatch -N2 -c4 --gres=gpu:2", [2, 2]),
        ("salloc -N2 -c4 --gpus=3", [1, 2]),
        ("sbatch -N2 -n2 -c4 --gpus-per-task=1", [1, 1]),
    ],
)
def test_each_granted_gpu_goes_to_one_task(allocate, request_, gpus):
    total = sum(gpus)
    tasks = fill(total, "--gpus 1", "echo $HOSTNAME $CUDA_VISIBLE_DEVICES")
    done = allocate(
        request_, f"{tasks} && sortie run -n {total + 1} --gpus-per-rank 1 true", code=2
    )
    given = {tuple(line.split()) for line in done.stdout.splitlines()}
    assert sorted(Counter(host for host, _ in given).values()) == gpus
    assert {device for _, device in given} <= {"0", "1"}


def test_tasks_keep_only_what_their_own_srun_needs(allocate):
    done = allocate("salloc -N2 srun --mpi=pmi2 -N1 -n1", "sortie run -- env")
    names = {line.partition("=")[0] for line in done.stdout.splitlines()}
    launch = {name for name in names if "SLURM" in name or name.startswith(("PMI", "SRUN"))}
    kept = {"SLURM_JOB_ID", "SLURM_OVERLAP", "SLURM_SUBMIT_DIR"}
    assert launch - {"SLURM_CONF", "SLURM_MPI_TYPE"} == kept


def test_the_users_slurm_mpi_type_holds_for_a_program_of_no_known_mpi(allocate):
    text = "sortie run --nodes 2 --mpi srun --shell 'echo ${PMIX_RANK-none}' | sort"
    done = allocate("salloc -N2", f"{text}; export SLURM_MPI_TYPE=pmix; {text}")
    assert done.stdout.split() == ["none", "none", "0", "1"]


def test_a_tasks_own_srun_starts(allocate):
    done = allocate("sbatch -N2", "sortie run -- srun -N2 -n2 printenv SLURM_PROCID")
    assert sorted(done.stdout.split()) == ["0", "1"]


def test_local_flags_keep_a_run_on_its_own_host(allocate):
    assert allocate("salloc -N2", "sortie run --local-cpus 2 hostname").stdout == "login\n"


def test_a_login_node_gives_at_most_four_cores(lab):
    done = sortie("run", "--cpus", 5, "true", prefix=lab.on("login"), code=2)
    assert f"the most is {min(len(os.sched_getaffinity(0)), 4)}" in done.stderr


@pytest.mark.parametrize(("interface", "network"), [("eth0", "10.77.0"), ("ib0", "10.78.0")])
def test_interface_names_the_network_that_workers_use(allocate, interface, network):
    text = "ss -Htnp state established | grep pid=$PPID,"
    done = allocate("salloc -N2", f"sortie run --interface {interface} --nodes 2 --shell '{text}'")
    assert [line.split()[3].split(":")[0] for line in done.stdout.splitlines()] == [
        f"{network}.254"
    ] * 2


def test_an_unknown_interface_is_refused_with_the_known_ones(allocate):
    done = allocate("salloc -N2", "sortie run --interface ib7 true", code=2)
    assert all(name in done.stderr for name in ("ib7", "eth0", "ib0"))
    assert_nothing_is_left()


def test_a_worker_gets_past_a_cut_link(allocate, lab):
    lab.do("cut", "node2", "ib0")
    try:
        done = allocate("salloc -N3", "sortie run --nodes 3 hostname")
    finally:
        lab.do("mend", "node2", "ib0")
    assert sorted(done.stdout.split()) == ["node1", "node2", "node3"]


def test_an_executor_uses_every_node(allocate):
    Path("calls.py").write_text(
        "import socket, sortie\n"
        "with sortie.Executor() as pool:\n"
        "    print(*sorted(pool.options(nodes=3).submit(socket.gethostname).result()))\n"
    )
    assert allocate("sbatch -N3", f"{sys.executable} calls.py").stdout == "node1 node2 node3\n"
    assert_nothing_is_left()


@pytest.mark.parametrize(("fault", "code"), [("abort", 7), ("crash", 139), ("leave", 1)])
def test_a_rank_that_fails_on_another_node_is_named(allocate, mpi_program, fault, code):
    rank = f"hostname > host$SORTIE_RANK; exec {mpi_program()} {fault} 1"
    done = allocate("sbatch -N2", f"sortie run --nodes 2 --shell '{rank}'", code=code)
    assert lines(Path("host0")) != lines(Path("host1"))
    assert f"rank 1 on {lines(Path('host1'))[0]} " in done.stderr
    assert not processes_with(f"{mpi_program()}\0{fault}")


def test_ranks_on_several_nodes_share_one_stdout_file(allocate):
    Path("results").mkdir()
    Path("results/all").write_text("stale\n")
    text = "seq -f $SORTIE_RANK:%g 3000"
    allocate("sbatch -N3 -c2", f"sortie run -n 6 --stdout results/all --shell '{text}'")
    written = sorted(lines(Path("results/all")), key=lambda line: line[0])
    assert written == [f"{rank}:{n + 1}" for rank in range(6) for n in range(3000)]
    assert os.listdir("results") == ["all"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=str)
def test_the_end_of_run_ends_the_tasks_on_every_node(allocate, lab, number):
    task = "setsid sleep 600 & echo $! >> pids; wait"
    text = f"""sortie run --nodes 2 --shell '{task}' &
        until [ "$(wc -l < pids)" = 2 ]; do sleep 0.05; done
        kill -{int(number)} $!
        for pid in $(cat pids); do while [ -e /proc/$pid ]; do sleep 0.05; done; done
        while squeue -hs -o %j | grep -q sortie; do sleep 0.05; done
        wait $!"""
    allocate("salloc -N2", text, code=128 + number)


@pytest.mark.one_slurm
def test_the_example_of_mixed_mpi_calls_runs_on_two_nodes(allocate):
    example = f"{sys.executable} {ROOT}/examples/mpi_calls.py --max-ranks 3 --seconds 0"
    *calls, total = allocate("sbatch -N2 -c2", example).stdout.splitlines()
    endings = Counter(call.partition(": ")[2] for call in calls)
    assert endings["done: 3 ranks on node1, node2"] == 30
    assert total.startswith("32 of 32 calls done")
    assert_nothing_is_left()


def test_the_ring_test_of_mpi4py_runs_across_three_nodes(allocate):
    done = allocate("sbatch -N3", f"sortie run -n 3 -- {sys.executable} -m mpi4py.bench ringtest")
    assert "(3 processes, " in done.stdout
    assert_nothing_is_left()


@pytest.mark.one_slurm
def test_a_task_on_another_node_has_its_input_and_the_settings_that_sbatch_gives(allocate):
    show = "echo $(umask; ulimit -S -c -d -f -l -n -s -t -u -v | awk '{print $NF}')"
    Path("show").write_text(f"#!/bin/bash\n{show}\n")
    strict = "umask 077; ulimit -S -c 7 -f 90000 -l 32 -n 200 -s 4000 -t 900 -u 9000 -v 9000000"
    Path("site.yaml").write_text("pools: {a: {provider: slurm, nodes: 2, cpus: 1, walltime: 1h}}")
    done = allocate(
        "env",
        f"""export SORTIE_DIR=$PWD/cluster; trap 'sortie down >&2' EXIT
        sortie up --site site.yaml >&2; {strict}; sbatch -Q -o expected show
        seq 500000 | sortie run --nodes 2 --mpi srun --shell 'bash show; wc -l'""",
    )
    expected = wait_until(lambda: lines(Path("expected")))
    assert sorted(done.stdout.splitlines()) == sorted([*expected, *expected, "0", "500000"])
