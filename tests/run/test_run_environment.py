"""What a task finds around it."""

import os
import socket
import time
from pathlib import Path

from running import printed, run, script, shell, survivors


def environment(flags, **options):
    entries = run(flags, "env", "-0", **options).stdout.split("\0")[:-1]
    variables = dict(entry.split("=", 1) for entry in entries)
    assert len(variables) == len(entries), "a name stands twice"
    return variables


def test_a_task_sees_its_own_variables():
    before = int(time.time())
    seen = environment("--dir state --local-cpus 3 --cpus 3 --time 1h --each-line -", input="a b\n")
    assert before <= int(seen["SORTIE_DEADLINE"]) - 3600 <= time.time()
    expected = {
        "SORTIE_JOB": "1",
        "SORTIE_INDEX": "0",
        "SORTIE_ITEM": "a b",
        "SORTIE_ATTEMPT": "1",
        "SORTIE_CPUS": "3",
        "OMP_NUM_THREADS": "3",
        "SORTIE_DIR": os.path.abspath("state"),
        "HOSTNAME": socket.gethostname(),
    }
    assert {name: seen.get(name) for name in expected} == expected
    assert "SORTIE_RANK" not in seen


def test_env_wins_over_the_submitter_and_sortie_over_both(monkeypatch):
    for name in ("KEPT", "CHANGED", "SORTIE_CPUS", "SORTIE_DEADLINE", "OMP_NUM_THREADS"):
        monkeypatch.setenv(name, "two\nlines")
    seen = environment("--env CHANGED=a=b")
    assert (seen["KEPT"], seen["CHANGED"]) == ("two\nlines", "a=b")
    assert (seen["SORTIE_CPUS"], seen["OMP_NUM_THREADS"]) == ("1", "1")
    assert "SORTIE_DEADLINE" not in seen
    assert environment("--env OMP_NUM_THREADS=7")["OMP_NUM_THREADS"] == "7"


def test_a_clean_environment_has_nothing_of_the_submitters(monkeypatch):
    monkeypatch.setenv("SECRET", "of the submitter")
    seen = environment("--dir state --clean-env --env GIVEN=1")
    assert "SECRET" not in seen
    assert (seen["GIVEN"], seen["HOME"]) == ("1", os.environ["HOME"])
    files = [path for path in Path("state").rglob("*") if path.is_file()]
    assert not any(b"of the submitter" in path.read_bytes() for path in files)


def test_the_variables_of_an_outer_launch_are_dropped(monkeypatch):
    outer = {"PMI_RANK", "PMI_FD", "PMIX_RANK", "SLURM_NTASKS", "OMPI_COMM_WORLD_SIZE"}
    for name in outer:
        monkeypatch.setenv(name, "5")
    assert not outer & environment("").keys()


def test_the_program_is_found_from_the_tasks_directory_and_path():
    Path("sub").mkdir()
    program = script("sub/where", "pwd; printenv PWD")
    assert run("--cwd sub", "./where").stdout == f"{program.parent}\n" * 2
    assert run(f"--env PATH={program.parent}:/usr/bin", "where").stdout == f"{Path.cwd()}\n" * 2


def test_a_task_has_no_descriptor_but_its_standard_three():
    assert printed(run("", "ls", "/proc/self/fd")) == ["0", "1", "2", "3"]  # the last is that of ls


def test_a_task_can_run_tasks_in_its_own_cluster():
    done = shell("--local-cpus 2", "sortie run -- printenv SORTIE_JOB SORTIE_DIR; echo $SORTIE_DIR")
    job, inner, outer = done.stdout.splitlines()
    assert (job, inner) == ("2", outer)


def test_a_missing_temporary_directory_is_explained(monkeypatch):
    monkeypatch.setenv("TMPDIR", "absent")
    assert "set TMPDIR" in run("", "true", code=1).stderr


def test_a_local_run_leaves_nothing_behind(monkeypatch, workdir):
    monkeypatch.setenv("TMPDIR", str(workdir))
    run("--local-workers 2 --array 1-4", "seq", 100_000)
    assert not survivors()
    assert not [*workdir.iterdir(), *Path.home().iterdir()]


def test_a_task_knows_its_place_in_a_job_array_and_where_that_was_submitted(monkeypatch):
    kept = {"SLURM_ARRAY_TASK_ID": "7", "SLURM_SUBMIT_DIR": "/work", "PBS_O_WORKDIR": "/work"}
    for name, value in kept.items():
        monkeypatch.setenv(name, value)
    assert kept.items() <= environment("").items()
