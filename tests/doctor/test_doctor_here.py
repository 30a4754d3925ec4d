"""The doctor on this machine, and on pools of the local provider."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from harness import gated, processes_with, sortie, start, wait_until


@pytest.fixture(autouse=True)
def in_own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


def site(**keys):
    pool = {"provider": "local", "cpus": 2, **keys}
    Path("site.yaml").write_text(json.dumps({"pools": {"first": pool, "second": pool}}))
    return "--site", "site.yaml"


def doctor(*args, code):
    """Returns the report, with its steps by name. Of several with one name, the first is kept."""
    report = json.loads(sortie("doctor", "--json", *args, code=code).stdout)
    assert report["ok"] == (code == 0)
    return report, {step["step"]: step for step in reversed(report["steps"])}


def assert_nothing_left(tmp_path):
    wait_until(lambda: not processes_with(str(tmp_path)))
    assert not [*tmp_path.rglob("*sortie-*"), *Path.home().rglob("*sortie-*")]


def test_a_sound_machine_passes_both_probes_and_leaves_a_standing_cluster_alone(
    cluster, mpi_program, monkeypatch
):
    mpi_program("openmpi")
    monkeypatch.setenv("MPICC", "mpicc.openmpi")
    cluster("up", "--local-cpus", 1)
    job = cluster.submit(*gated())
    cluster.await_count(job, "running", 1)
    before = cluster.json("status")

    report, steps = doctor("--dir", cluster.dir, "--import", "json", code=0)

    probes = [step for step in report["steps"] if step["step"] == "mpi-one-node"]
    assert [probe["verdict"] for probe in probes] == ["ok", "ok"]
    assert "Open MPI" in probes[0]["summary"]
    assert "mpi4py (MPICH" in probes[1]["summary"]
    assert all(0 < probe["speed"]["latency_seconds"] < 1 for probe in probes)
    assert steps["mpi-across"]["verdict"] == "skipped"
    assert sys.executable in steps["python"]["summary"]
    assert report["env"] == {}
    assert cluster.json("status") == before


def test_a_broken_ucx_is_cured_by_ob1_and_the_lines_can_be_pasted(mpi_program, tmp_path):
    program = mpi_program("openmpi")
    text = "pools:\n  cpu:\n    provider: local\n    cpus: 2\n"
    text += "    setup: export OMPI_MCA_pml=ucx UCX_NET_DEVICES=gone0\n"
    Path("site.yaml").write_text(text)
    said = sortie("doctor", "--site", "site.yaml", "--", program, code=1).stdout
    assert "FAULT    mpi-one-node" in said
    assert "µs" in said
    lines = said.rpartition(":\n\n")[2]
    assert lines == "    env:\n      OMPI_MCA_pml: ob1\n"

    Path("site.yaml").write_text(text + lines)
    _, steps = doctor("--site", "site.yaml", "--", program, code=0)
    assert steps["mpi-across"]["verdict"] == "ok"
    assert_nothing_left(tmp_path)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("SMALL", "at the first small message"),
        ("LARGE", "at the first large message"),
        ("BARRIER", "in a non-blocking barrier"),
        ("INTERCOMM", "in an intercommunicator"),
        ("THREADS", "when threads send at once"),
    ],
)
def test_the_probe_makes_each_exchange_and_names_the_one_that_fails(
    call, words, mpi_program, monkeypatch
):
    mpi_program()
    monkeypatch.setenv(
        "MPICC", f"mpicc.mpich -DBROKEN={call}_KIND {Path(__file__).with_name('broken.c')}"
    )
    monkeypatch.setenv("MPI4PY_LIBMPI", "absent")  # one probe is enough
    report, steps = doctor(code=1)
    assert f"fails {words}" in steps["mpi-one-node"]["summary"]
    assert report["env"] == {"UCX_TLS": "tcp,self,sm"}


def test_an_endpoint_config_gets_lines_for_its_worker_init():
    Path("config.yaml").write_text("engine:\n  type: GlobusComputeEngine\n")
    picky = ["sh", "-c", '[ "$FI_PROVIDER" = tcp ]']
    said = sortie("doctor", "--site", "config.yaml", "--", *picky, code=1).stdout
    assert "worker_init" in said
    assert said.endswith(":\n\n    export FI_PROVIDER=tcp\n")


def test_a_hang_that_does_not_recur_is_not_given_a_cure():
    once = '[ "$SORTIE_RANK" = 0 ] && mkdir hung 2>/dev/null && exec sleep 100; true'
    report, steps = doctor("--time", "2s", "--", "sh", "-c", once, code=0)
    assert steps["mpi-one-node"]["verdict"] == "warning"
    assert "hangs" in steps["mpi-one-node"]["summary"]
    assert report["env"] == {}


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["sh", "-c", "echo no such mesh >&2; exit 3"], "no such mesh"),
        (["./missing"], "could not be run"),
        (["sh", "-c", "while :; do echo step; sleep 0.02; done"], "still at work"),
    ],
)
def test_a_commands_own_fault_is_not_blamed_on_the_transport(command, words):
    _, steps = doctor("--time", "2s", "--", *command, code=1)
    assert words in json.dumps(steps["mpi-one-node"])
    assert "trials" not in steps["mpi-one-node"]


def test_a_failed_line_of_the_setup_a_missing_module_and_absent_gpus_are_named():
    setup = "[ -e nothing ] && echo harmless\nmodulle load hdf5\nexport AFTER=1"
    flags = ("--pool", "second", "--import", "json,no_such_module")
    report, steps = doctor(*site(setup=setup, gpus=99), *flags, "--", "printenv", "AFTER", code=1)
    assert report["pool"] == "second"
    assert steps["setup"]["summary"] == "a command failed: modulle load hdf5 (exit code 127)"
    assert "command not found" in steps["setup"]["details"][0]
    assert "cannot import no_such_module" in steps["python"]["summary"]
    assert "import json" not in steps["python"]["summary"]
    assert steps["workers"]["summary"].startswith("2 workers")
    assert "2 cores" in steps["hardware"]["summary"]
    assert "99 GPUs offered, but a task finds" in " ".join(steps["hardware"]["details"])
    assert steps["mpi-across"]["verdict"] == "ok"


@pytest.mark.parametrize(
    ("setup", "wait", "words"),
    [("echo no licence; exit 1", "1m", "ended"), ("echo no licence; sleep 100", "3s", "running")],
)
def test_a_setup_that_ends_the_block_or_never_ends_is_named(setup, wait, words, tmp_path):
    _, steps = doctor(*site(setup=setup), "--wait", wait, code=1)
    assert words in steps["setup"]["summary"]
    assert "| no licence" in steps["setup"]["details"]
    assert_nothing_left(tmp_path)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGHUP])
def test_a_signal_releases_the_block(ending, tmp_path):
    process = start("doctor", *site(), "--json", "--", "sh", "-c", "touch begun; sleep 100")
    wait_until(Path("begun").exists)
    process.send_signal(ending)
    report = json.loads(process.communicate(timeout=60)[0])
    assert process.returncode == 128 + ending
    assert not report["ok"]
    assert (report["steps"][-1]["step"], report["steps"][-1]["verdict"]) == ("release", "ok")
    assert_nothing_left(tmp_path)


def test_a_reader_that_has_gone_releases_the_block(tmp_path):
    process = start("doctor", *site())
    process.stdout.close()
    assert process.wait(timeout=60) == 128 + signal.SIGPIPE
    process.stderr.close()
    assert_nothing_left(tmp_path)


def test_missing_scheduler_commands_stop_it_at_once(binary, monkeypatch):
    flags = site(provider="pbs", walltime="10m")
    monkeypatch.setenv("PATH", str(binary.parent))
    assert not shutil.which("qsub")
    report, steps = doctor(*flags, code=1)
    assert len(report["steps"]) == 1
    assert steps["scheduler"]["summary"] == "not on PATH: qsub, qstat, qdel"


def test_a_scheduler_that_never_answers_has_a_deadline(monkeypatch):
    for name in ("qsub", "qstat", "qdel"):
        Path(name).write_text("#!/bin/sh\nexec sleep 100\n")
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)
    _, steps = doctor(*site(provider="pbs", walltime="10m", command_timeout="0.2s"), code=1)
    assert "qstat did not answer in time" in steps["scheduler"]["details"][0]


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--pool", "gpu"], "give one with --site"),
        (["--site", "site.yaml", "--pool", "gpu"], "has first, second"),
        (["--site", "missing.yaml"], "missing.yaml"),
        (["site.yaml"], "name a site file with --site"),
        (["--ranks", "4"], "give one after --"),
        (["--ranks", "1", "--", "true"], "at least 2"),
    ],
)
def test_bad_usage_exits_with_2(args, words):
    site()
    assert words in sortie("doctor", *args, code=2).stderr


def test_a_launcher_that_refuses_an_option_is_named_with_no_mpi_at_hand(monkeypatch):
    Path("mpiexec").write_text(
        '#!/bin/sh\n[ "$1" != --version ] || exec echo mpiexec version 9.9\n'
        "echo \"mpiexec: unrecognized option '--no-transfer'\" >&2; exit 1\n"
    )
    Path("mpiexec").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)
    _, steps = doctor(*site(mpi="pals"), "--", "true", code=1)
    assert steps["launcher"]["summary"].startswith("pals (mpiexec version 9.9) starts no ranks")
    assert "a fault of sortie" in steps["launcher"]["next"]
    (report,) = Path().glob("doctor-report-*.txt")
    assert "unrecognized option '--no-transfer'" in report.read_text()


@pytest.mark.parametrize("own_command", [False, True])
def test_ranks_that_each_run_alone_are_a_fault(mpi_program, monkeypatch, own_command):
    monkeypatch.setenv("MPICC", "mpicc.mpich")
    command = ["--", mpi_program()] if own_command else []
    _, steps = doctor(*site(mpi="none"), *command, code=1)
    assert "sees 1 rank in MPI_COMM_WORLD, of the 2" in steps["mpi-one-node"]["summary"]


def test_a_wrapper_that_parts_the_ranks_is_a_fault(mpi_program):
    _, steps = doctor("--", "env", "-i", mpi_program(), code=1)
    assert "separate one-rank jobs" in steps["mpi-one-node"]["summary"]


@pytest.mark.parametrize("ending", ["", "set -x", "exit 1"])
def test_the_bug_report_holds_no_secret(monkeypatch, ending):
    """Each secret is in the user's own text or files, and the launcher repeats all that it gets."""
    Path("mpiexec").write_text(
        '#!/bin/sh\n[ "$1" != --version ] || exec echo mpiexec version 9.9\n'
        'echo usage: "$@" $A $B $API_KEY $C $E https://me:hush6@example.org >&2\n'
        "touch launched; exit 1\n"
    )
    Path("mpiexec").chmod(0o755)
    Path("vault").write_text("hush1")
    Path("leaky.py").write_text("raise ValueError(open('vault').read())")
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)
    monkeypatch.setenv("A", "hush2-of-the-shell")
    monkeypatch.setenv("API_KEY", "hush3")
    late = f"(until [ -e {Path('launched').resolve()} ]; do sleep 0.02; done; echo hush10)"
    setup = f"cat {Path('vault').resolve()}\nfalse hush4\nexport C='hush5 of the setup'\n{ending}"
    setup = f"export E=$(cat {Path('vault').resolve()})-at-run-time\n{late} &\n{setup}"
    env = {"B": "hush7-of-the-pool", "UCX_TLS": "posix,self"}
    flags = site(setup=setup, env=env, mpi="pals", mpi_args="--env D=hush8-of-an-option")
    flags += ("--import", "leaky", "--report", "report.txt", "--", "KEY=hush9", "./solver")
    assert "hush1" in sortie("doctor", *flags, code=1).stdout
    Path("launched").touch()  # so that the setup's loop ends where no launcher ran
    report = Path("report.txt").read_text()
    assert "hush" not in report
    assert "FAULT    setup" in report
    assert "names in env: [B UCX_TLS]" in report
    if ending != "exit 1":
        assert "UCX_TLS=posix,self" in report
        assert "--no-transfer --env D=<D>" in report


def test_a_report_is_written_only_after_a_fault_or_on_request():
    doctor("--", "true", code=0)
    assert not list(Path().iterdir())
    doctor("--report", "mine.txt", "--", "true", code=0)
    assert "ok       workers" in Path("mine.txt").read_text()
    said = sortie("doctor", "--report", "absent/mine.txt", "--", "true", code=1).stderr
    assert "ok       workers" in said
    assert "name another file with --report" in said


@pytest.mark.usefixtures("pals")
def test_a_launcher_that_is_given_a_variable_is_not_quoted():
    flags = site(mpi="pals", mpi_args="--ppn=$PIN", env={"PIN": "hush"})
    assert "hush" in sortie("doctor", *flags, "--report", "report", "--", "true", code=1).stdout
    assert "hush" not in Path("report").read_text()
