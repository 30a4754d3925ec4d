"""How soon blocks are used and given back, and the node time that is paid, on a real Slurm."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from . import bursts
from .lab import LOGIN_ADDRESS, Lab, require_lab, slurm_lab
from .table import Baseline, Row, Under, UnderBaseline
from .testbed import ROOT, Testbed, check

PARSL_VERSION = "2026.10.26"


def _write_site(lab: Lab) -> Path:
    pool = {
        "provider": "slurm",
        "cpus": bursts.CPUS,
        "exclusive": True,
        "walltime": "10m",
        "max_blocks": bursts.BLOCKS,
        "idle": f"{bursts.IDLE}s",
    }
    path = lab.home / "site.yaml"
    path.write_text(json.dumps({"interface": "eth0", "pools": {"lab": pool}}))
    return path


def one_block(testbed: Testbed) -> list[Row]:
    with slurm_lab(testbed, 1, bursts.CPUS) as lab:
        lab.on_login(testbed.binary, "up", "--dir", "cluster", "--site", _write_site(lab))
        ran = float(
            lab.on_login(testbed.binary, "run", "--dir", "cluster", "date", "+%s.%N").stdout
        )
        lab.await_empty_queue()
        gone = time.time() - ran
        first = ran - lab.first_start()
        lab.on_login(testbed.binary, "down", "--dir", "cluster")
    check(gone >= bursts.IDLE, f"the block went after {gone:.1f} s, before its idle time")
    leaving = f"From a block's last task to an empty `squeue`, with `idle: {bursts.IDLE}s`"
    return [
        Row("From Slurm's start of a block to its first task", first, "s", Under(2), synced=True),
        Row(leaving, gone, "s", Under(bursts.IDLE + 5), synced=True),
    ]


def _install_parsl() -> Path:
    """Installs Parsl in a virtual environment of its own, and returns its `bin` folder."""
    venv = ROOT / ".tools" / f"parsl-{PARSL_VERSION}"
    if not (venv / "installed").exists():
        print(f"Installing Parsl into {venv}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", venv], check=True)
        pip = [str(venv / "bin" / "pip"), "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, f"parsl=={PARSL_VERSION}"], check=True, stdout=sys.stderr)
        (venv / "installed").touch()
    return venv / "bin"


def bursty(testbed: Testbed) -> list[Row]:
    require_lab()
    parsl = _install_parsl()
    tasks = [seconds for burst in bursts.bursts() for seconds in burst]
    least = sum(tasks) / bursts.CPUS
    took = {}

    def paid(runtime: str) -> float:
        with slurm_lab(testbed, bursts.BLOCKS, bursts.CPUS) as lab:
            command: list[object] = [sys.executable, "-m", "bench.bursts", runtime]
            if runtime == "sortie":
                command.append(_write_site(lab))
            else:
                path = f"PATH={parsl}{os.pathsep}{os.environ['PATH']}"
                command = [path, "python", *command[1:], LOGIN_ADDRESS]
            took[runtime] = float(lab.on_login(*command).stdout)
            lab.await_empty_queue()
            total = sum(job.nodes * (job.ended - job.started) for job in lab.jobs_that_ran())
        check(total >= least, f"{runtime} paid {total} node-seconds; the work needs {least:.0f}")
        return total

    ours, theirs = testbed.in_turns(lambda: paid("sortie"), lambda: paid("parsl"))
    work = (
        f"Paid, by Slurm's record, for {len(tasks)} calls of {min(tasks):.1f} to "
        f"{max(tasks):.0f} s in {bursts.BURSTS} bursts ({least:.0f} node-s of work), on up to "
        f"{bursts.BLOCKS} blocks of {bursts.CPUS} cores with `idle: {bursts.IDLE}s`"
    )
    name = f"Parsl {PARSL_VERSION}"
    length = "The same campaign, from first submission to last result"
    return [
        Row(work, ours, "node-s", UnderBaseline(), True, Baseline(name, theirs)),
        Row(length, took["sortie"], "s", None, True, Baseline(name, took["parsl"])),
    ]
