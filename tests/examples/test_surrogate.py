"""MPI simulations on two nodes feed a PyTorch model, whose first block reaches its walltime."""

import re
import shutil
import subprocess

import pytest

from harness import ROOT, TOOLS, Cluster

RUNS = 6

# Until the model has saved a sample, a block of the pool gpu claims to end so soon that its signal
# is a few seconds away. Each such block has longer than the last, as the machine may be slow.
SITE = """\
pools:
  cpu: {provider: slurm, nodes: 2, cpus: 1, walltime: 30m}
  gpu:
    provider: slurm
    cpus: 1
    gpus: 1
    walltime: 30m
    max_blocks: 4
    setup: |
      if [ ! -e %(folder)s/saved ]; then
        echo >> %(folder)s/blocks
        export SLURM_JOB_END_TIME=$(($(date +%%s) + 63 + 14 * $(wc -l < %(folder)s/blocks)))
      fi
"""

# The third sample holds the model until its signal, so that a simulation is waiting for it then.
HELD = """
import os, time
from pathlib import Path

quick_learn, quick_save = Surrogate.learn, Surrogate.save_state

def learn(self, *sample):
    quick_learn(self, *sample)
    while len(self.samples) == 3 and time.time() < int(os.environ["SORTIE_DEADLINE"]) - 58:
        if Path("saved").exists():
            break
        time.sleep(0.05)

def save_state(self):
    if self.samples:
        Path("saved").write_text(str(len(self.samples)))
    return quick_save(self)

Surrogate.learn, Surrogate.save_state = learn, save_state
"""


@pytest.mark.skipif(not (TOOLS / "science-mpi4py").exists(), reason="tests/all installs PyTorch")
def test_the_model_learns_each_sample_once_across_nodes_and_a_walltime(lab, tmp_path, monkeypatch):
    folder = shutil.copytree(ROOT / "examples/surrogate", tmp_path / "surrogate")
    (folder / "site.yaml").write_text(SITE % {"folder": folder})
    with open(folder / "model.py", "a") as model:
        model.write(HELD)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", str(TOOLS / "science/bin"), prepend=":")
    monkeypatch.setenv("PYTHONPATH", str(TOOLS / "science-mpi4py"), prepend=":")
    cluster = Cluster(tmp_path / "cluster", lab.on("login"))
    monkeypatch.setenv("SORTIE_DIR", str(cluster.dir))
    (commands,) = re.findall(r"```sh\n(.*?)```", (folder / "README.md").read_text(), re.S)
    commands = commands.replace("train.py", f"train.py --runs {RUNS} --ranks 2 --particles 1000")

    cluster("up", "--site", "site.yaml")
    try:
        done = subprocess.run(
            [*lab.on("login"), "bash", "-ec", commands], capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr
        model, *simulations = cluster.json("tasks", "surrogate")
    finally:
        cluster.close()

    assert f"{RUNS} samples and {RUNS * 50} steps" in done.stdout
    # Integrating the equation for the mean first-passage time gives these.
    predicted = [float(each) for each in re.findall(r"it predicts (\S+)", done.stdout)]
    assert predicted == pytest.approx([0.60, 0.89, 1.45], rel=0.3)

    assert 0 < int((folder / "saved").read_text()) < RUNS
    assert [attempt["cause"] for attempt in model["history"]][-2:] == ["checkpointed", ""]
    assert [task["state"] for task in [model, *simulations]] == ["done"] * (RUNS + 1)
    assert all(len(task["history"][-1]["hosts"]) == 2 for task in simulations)
