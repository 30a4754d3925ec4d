"""The doctor on a real Slurm, where node2's ib0 silently drops every packet."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from harness import sortie, start, wait_until

SITE = """\
pools:
  cpu:
    provider: slurm
    walltime: 10m
    directives: ["--exclude=node3"]
"""


@pytest.fixture(scope="module")
def login(lab):
    lab.do("cut", "node2", "ib0")
    return lab.on("login")


@pytest.fixture(autouse=True)
def in_own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("MPICC", "mpicc.openmpi")
    monkeypatch.setenv("MPI4PY_LIBMPI", "libmpi.so.40")


def queue(login, states="PENDING,RUNNING"):
    command = [*login, "squeue", "--noheader", f"--states={states}", "--format=%i"]
    return subprocess.check_output(command, text=True).split()


def steps_of(done):
    return {step["step"]: step for step in reversed(json.loads(done.stdout)["steps"])}


def test_a_silent_hang_gets_its_cause_and_lines_that_cure_it(login, mpi_program):
    Path("site.yaml").write_text(SITE)
    began = time.monotonic()
    done = sortie("doctor", "--site", "site.yaml", "--json", prefix=login, code=1)
    assert time.monotonic() - began < 90
    assert queue(login) == []
    assert "asking for two" in done.stderr

    report, steps = json.loads(done.stdout), steps_of(done)
    assert report["env"] == {"OMPI_MCA_btl_tcp_if_include": "eth0"}
    assert "ib0 (10.78.0.254) is not reached from node2" in steps["addresses"]["details"][0]
    assert steps["links"]["summary"] == "the nodes reach each other on eth0, but not on ib0"
    assert steps["mpi-one-node"]["verdict"] == "ok"
    across = [step for step in report["steps"] if step["step"] == "mpi-across"]
    assert [step["verdict"] for step in across] == ["fault", "ok"]  # mpi4py gets the cure at once
    assert "on node1, node2 it hangs" in across[0]["summary"]
    assert "do not reach each other on ib0" in " ".join(across[0]["details"])
    assert across[0]["speed"]["bytes_per_second"] > 0

    Path("site.yaml").write_text(SITE + "    nodes: 2\n" + done.stderr.rpartition(":\n\n")[2])
    ran = sortie("run", "--site", "site.yaml", "--nodes", 2, mpi_program("openmpi"), prefix=login)
    assert ran.stdout == "2 ranks sum to 1\n"


def test_in_an_allocation_a_command_that_hangs_in_ucx_is_cured_by_ob1(login, mpi_program):
    # The site's own defaults prefer UCX on ib0, and keep Open MPI's own TCP to eth0.
    defaults = Path.home() / ".openmpi" / "mca-params.conf"
    defaults.parent.mkdir()
    defaults.write_text(
        "pml = ucx\npml_ucx_tls = any\npml_ucx_devices = any\nbtl_tcp_if_include = eth0\n"
    )
    ucx = ["env", "UCX_TLS=tcp,self", "UCX_NET_DEVICES=ib0"]
    inside = [*login, *ucx, "salloc", "--quiet", "--nodelist=node[1-2]", "--exclusive", "--time=10"]
    done = sortie("doctor", "--json", "--", mpi_program("openmpi"), prefix=inside, code=1)

    report, across = json.loads(done.stdout), steps_of(done)["mpi-across"]
    assert report["target"].startswith("Slurm job")
    assert "hangs" in across["summary"]
    assert report["env"] == {"OMPI_MCA_pml": "ob1"}
    assert across["speed"]["latency_seconds"] > 0
    assert "export OMPI_MCA_pml=ob1" in done.stderr


def test_a_refused_script_is_given_in_the_schedulers_words(login):
    Path("site.yaml").write_text(SITE + "    partition: nowhere\n")
    done = sortie("doctor", "--site", "site.yaml", "--json", prefix=login, code=1)
    assert "invalid partition" in steps_of(done)["script"]["summary"]


def test_a_directory_that_the_nodes_lack_is_a_fault(login):
    Path("site.yaml").write_text(SITE.replace("node3", "node2"))
    unshared = [*login, "env", "--chdir=/dev/shm"]
    flags = ("--site", Path("site.yaml").resolve(), "--json", "--", "true")
    steps = steps_of(sortie("doctor", *flags, prefix=unshared, code=1))
    assert [name for name, step in steps.items() if step["verdict"] == "fault"] == ["directories"]
    assert "node1, node3: the current directory is not" in steps["directories"]["summary"]
    assert steps["links"]["summary"] == "the nodes reach each other on eth0, ib0"


def test_srun_is_tried_and_the_report_names_its_version_and_settings(login):
    Path("site.yaml").write_text(SITE.replace("node3", "node2"))
    flags = ("--site", "site.yaml", "--json", "--report", "report.txt", "--", "true")
    steps = steps_of(sortie("doctor", *flags, prefix=login))
    assert re.fullmatch(
        r"srun \(slurm.*\) started 3 ranks on 2 nodes", steps["launcher"]["summary"]
    )
    assert re.search(r"slurm-wlm 24.11.*MpiDefault", Path("report.txt").read_text(), re.S)


def test_a_block_that_stays_stalled_is_a_fault_with_the_schedulers_reason(login):
    Path("site.yaml").write_text(SITE + "    partition: debug\n    stall_timeout: 2s\n")
    done = sortie("doctor", "--site", "site.yaml", "--json", prefix=login, code=1)
    assert "cannot start for now: PartitionTimeLimit" in steps_of(done)["block"]["summary"]
    assert queue(login) == []


def test_a_block_that_does_not_start_in_time_is_cancelled(login):
    Path("site.yaml").write_text(SITE.replace("--exclude=node3", "--begin=now+1hour"))
    done = sortie("doctor", "--site", "site.yaml", "--wait", "1s", "--json", prefix=login, code=1)
    assert "BeginTime" in steps_of(done)["block"]["details"][0]
    assert queue(login) == []


def test_ctrl_c_in_the_queue_cancels_the_block(login):
    Path("site.yaml").write_text(SITE.replace("--exclude=node3", "--begin=now+1hour"))
    process = start("doctor", "--site", "site.yaml", prefix=login)
    wait_until(lambda: queue(login, "PENDING"))
    os.killpg(process.pid, signal.SIGINT)
    assert "released" in process.communicate(timeout=60)[0]
    assert queue(login) == []
