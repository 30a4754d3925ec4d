"""A Slurm that ends a whole step when one of its processes runs out of memory."""

import json
from pathlib import Path

import pytest

from harness import sortie

# Slurm tells each step whether it is of that kind. Only cgroups of version 2 would make it act.
OF_THE_WORKERS_STEP = "grep -ao 'SLURM_OOM_KILL_STEP=.' /proc/$PPID/environ"


def test_the_workers_of_an_allocation_are_not_in_such_a_step(allocate):
    text = f'echo $SLURM_OOM_KILL_STEP; sortie run --shell "{OF_THE_WORKERS_STEP}"'
    done = allocate("sbatch -N2 --oom-kill-step=1", text.replace("$PPID", "\\$PPID"))
    assert done.stdout.split() == ["1", "SLURM_OOM_KILL_STEP=0"]


@pytest.mark.parametrize("keys", [{"nodes": 1}, {"nodes": 2}, {"launcher": "srun"}], ids=str)
def test_the_workers_of_a_block_are_not_in_such_a_step(lab, tmp_path, monkeypatch, keys):
    monkeypatch.chdir(tmp_path)
    pool = {"provider": "slurm", "walltime": "5m", "directives": ["--oom-kill-step=1"], **keys}
    Path("site.yaml").write_text(json.dumps({"pools": {"p": pool}}))
    run = ["run", "--site", "site.yaml", "--shell", OF_THE_WORKERS_STEP]
    assert sortie(*run, prefix=lab.on("login")).stdout == "SLURM_OOM_KILL_STEP=0\n"
