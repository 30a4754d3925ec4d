"""Checks on a real NVIDIA GPU, with PyTorch. They run only when this file is named to pytest."""

import subprocess
import sys
from pathlib import Path

import pytest

import sortie as package
from harness import lines, sortie, wait_until

COUNT = "import torch; print(torch.cuda.device_count() if torch.cuda.is_available() else 0)"
SUM = "import torch; print(int(torch.arange(1000, device='cuda').sum()))"
BUSY = """
import os, torch
held = torch.ones(8192, 8192, device="cuda")
open("starts", "a").write("x\\n")
while not os.path.exists("gate"):
    (held @ held).sum().item()
"""


@pytest.fixture(autouse=True)
def in_own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def nvidia_smi(query):
    command = ["nvidia-smi", query, "--format=csv,noheader,nounits"]
    return subprocess.check_output(command, text=True).splitlines()


def python(flags, code):
    return sortie("run", *flags.split(), "--", sys.executable, "-c", code).stdout.split()


def test_only_a_task_that_asks_for_a_gpu_sees_one():
    assert python("--gpus 1", COUNT) == ["1"]
    assert python("", COUNT) == ["0"]


def test_tasks_and_ranks_compute_on_shares_of_a_gpu():
    assert python("--array 1-4 --gpus 0.25", SUM) == ["499500"] * 4
    assert python("--ranks 2 --gpus-per-rank 0.5", SUM) == ["499500"] * 2


def test_calls_with_and_without_a_gpu_share_an_executor():
    def total():
        import torch

        return int(torch.arange(1000, device="cuda").sum()) if torch.cuda.is_available() else None

    with package.Executor() as pool:
        totals = [pool.options(gpus=gpus).submit(total).result() for gpus in (0, 1, 0, 0.5, 1)]
    assert totals == [None, 499500, None, 499500, 499500]


def test_a_worker_reports_its_model_and_load_and_a_cancel_frees_the_gpu(cluster):
    cluster("up")
    job = cluster.submit("--gpus", 1, "--", sys.executable, "-c", BUSY)
    wait_until(lambda: lines(Path("starts")))
    (worker,) = cluster.json("workers")
    names = nvidia_smi("--query-gpu=name")
    assert worker["gpus"] == len(names)
    assert worker["labels"]["gpu"] in names[0].lower()

    def is_loaded():
        load = cluster.json("workers")[0]["load"]
        return load and (load["gpus"] or 0) > 0.5 and load["gpu_mem"] > 256 << 20

    wait_until(is_loaded)
    cluster("cancel", job)
    wait_until(lambda: not nvidia_smi("--query-compute-apps=pid"))


def test_the_doctor_finds_the_gpu():
    said = sortie("doctor", "--import", "torch", "--", "true").stdout
    assert "ok       hardware" in said
    assert "(chosen by CUDA_VISIBLE_DEVICES)" in said
