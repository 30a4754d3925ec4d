"""A real worker finds each vendor's GPUs in its files, and gives them out."""

import json
import os
from pathlib import Path

import pytest
from machines import BOUND_TO, CHOSEN, CORES, amd, intel, machine, nvidia, printed, together

from harness import gated, lines, sortie, wait_until

needs_two_cores = pytest.mark.skipif(len(CORES) < 2, reason="needs two cores")
TWO_CARDS = nvidia(0) | nvidia(1)


@pytest.fixture(autouse=True)
def no_real_grant(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.endswith("_VISIBLE_DEVICES") or name.startswith("ZE_"):
            monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("files", "model", "variable", "none"),
    [
        (TWO_CARDS, "a100", "CUDA_VISIBLE_DEVICES", ""),
        (amd(1) | amd(2), "gfx90a", "ROCR_VISIBLE_DEVICES", ""),
        (intel(0), "max-1550", "ZE_AFFINITY_MASK", "-1"),
    ],
)
def test_each_task_sees_its_own_gpu_through_its_vendors_variable(
    tmp_path, files, model, variable, none
):
    on = machine(tmp_path / "root", files)

    def run(*flags):
        return printed(sortie("run", "--local-cpus", 4, *flags, prefix=on))

    each = [f"{variable}=0", f"{variable}=1"]
    assert run("--array=1-2", "--gpus=1", f"--needs=gpu={model}", *together(2, CHOSEN)) == each
    assert run("--ranks=4", "--gpus-per-rank=0.5", *together(4, CHOSEN)) == sorted(each * 2)
    assert run(*together(1, CHOSEN)) == [f"{variable}={none}"]


def test_intel_tiles_are_named_under_the_hierarchy_that_the_task_asks_for(tmp_path):
    on = machine(tmp_path / "root", intel(0))
    show = "$ZE_FLAT_DEVICE_HIERARCHY $ZE_AFFINITY_MASK"
    flags = ["--array=1-2", "--gpus=1", "--env=ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE"]
    done = sortie("run", "--local-cpus", 2, *flags, *together(2, show), prefix=on)
    assert printed(done) == ["COMPOSITE 0.0", "COMPOSITE 0.1"]


@needs_two_cores
@pytest.mark.parametrize(("cores", "policy"), [(1, "NUMA"), (2, "BLOCK")])
def test_a_rank_that_must_span_numa_domains_is_spared_crays_abort(tmp_path, cores, policy):
    files = {f"sys/devices/system/node/node{i}/cpulist": core for i, core in enumerate(CORES[:2])}
    on = ["taskset", "-c", f"{CORES[0]},{CORES[1]}", *machine(tmp_path / "root", files)]
    flags = ["--ranks=1", f"--cpus-per-rank={cores}", "--env=MPICH_OFI_NIC_POLICY=NUMA"]
    done = sortie("run", *flags, "--", "printenv", "MPICH_OFI_NIC_POLICY", prefix=on)
    assert printed(done) == [policy]


def test_mig_instances_come_from_nvidia_smi(tmp_path, monkeypatch):
    Path("nvidia-smi").write_text(
        """#!/bin/sh
echo "$@" >> asked
echo 'GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-0)
  MIG 3g.20gb     Device  0: (UUID: MIG-a)
  MIG 3g.20gb     Device  1: (UUID: MIG-b)'
""".replace("asked", str(tmp_path / "asked"))
    )
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    sortie("run", "--gpus=1", "true", prefix=machine(tmp_path / "whole", nvidia(0)))
    assert lines(Path("asked")) == []

    on = machine(
        tmp_path / "mig", nvidia(0) | {"proc/driver/nvidia/capabilities/gpu0/mig/gi1/access": ""}
    )
    flags = ["--local-cpus=2", "--array=1-2", "--gpus=1", "--needs=gpu=a100-3g.20gb"]
    done = sortie("run", *flags, *together(2, "$CUDA_VISIBLE_DEVICES"), prefix=on)
    assert printed(done) == ["MIG-a", "MIG-b"]
    assert lines(Path("asked")) == ["-L"]


@needs_two_cores
def test_each_rank_is_bound_near_its_gpu(tmp_path):
    numa = {f"sys/devices/system/node/node{i}/cpulist": CORES[i] for i in range(2)}
    on = machine(tmp_path / "root", nvidia(0, numa=1) | nvidia(1, numa=0) | numa)
    show = together(2, f"$SORTIE_RANK $CUDA_VISIBLE_DEVICES {BOUND_TO}")
    on = ["taskset", "-c", f"{CORES[0]},{CORES[1]}", *on]
    done = sortie("run", "--ranks=2", "--gpus-per-rank=1", *show, prefix=on)
    assert printed(done) == [f"0 0 {CORES[1]}", f"1 1 {CORES[0]}"]


def site(**keys):
    Path("site.yaml").write_text(json.dumps({"pools": {"p": {"provider": "local", **keys}}}))
    return "--site=site.yaml"


@needs_two_cores
def test_a_pools_accelerators_and_affinity_go_to_tasks_that_ask_for_nothing(tmp_path):
    pool = site(accelerators=2, affinity=f"list:{CORES[1]}:{CORES[0]}")
    show = together(2, f"$CUDA_VISIBLE_DEVICES {BOUND_TO} $GOMP_CPU_AFFINITY")
    done = sortie("run", pool, "--array=1-2", *show, prefix=machine(tmp_path / "root", TWO_CARDS))
    assert printed(done) == [f"0 {CORES[1]} {CORES[1]}", f"1 {CORES[0]} {CORES[0]}"]


def test_a_grant_by_hip_does_not_filter_a_tasks_devices_again(tmp_path):
    pool = site(cpus=1, gpus=1, setup="export HIP_VISIBLE_DEVICES=1")
    on = machine(tmp_path / "root", amd(1) | amd(2))
    done = sortie("run", pool, "--gpus=1", *together(1, CHOSEN), prefix=on)
    assert printed(done) == ["ROCR_VISIBLE_DEVICES=1"]


def test_an_affinity_that_cannot_be_is_refused():
    for keys, words in [
        ({"affinity": "list:3-1"}, "is not an affinity"),
        ({"affinity": "list:0-99999999999"}, "is not an affinity"),
        ({"affinity": "list:0:1", "accelerators": 4}, "has 2 groups, but a node runs 4 tasks"),
    ]:
        assert words in sortie("run", site(**keys), "true", code=2).stderr


def test_a_pool_of_jetsons(cluster, tmp_path, mpi_program):
    cluster("up", "--local-workers", 0)
    for board, (cores, memory) in {"big": (6, "16G"), "mid": (6, "8G"), "small": (4, "4G")}.items():
        on = machine(tmp_path / board, {"dev/nvgpu/igpu0/ctrl": ""})
        named = ["unshare", "--uts", "sh", "-c", f'hostname {board} && exec "$@"', "-"]
        _, worker = cluster.add_worker("--cpus", cores, "--mem", memory, prefix=[*on, *named])
        assert (worker["gpus"], worker["labels"]["gpu"]) == (1, "jetson")

    def start_gated(count, *flags):
        """Returns the boards on which so many tasks start, while one more waits."""
        for name in ["gate", "boards"]:
            Path(name).unlink(missing_ok=True)
        note = gated('echo "$HOSTNAME $CUDA_VISIBLE_DEVICES" >> boards')
        job = cluster.submit(f"--array=0-{count}", *flags, *note)
        wait_until(lambda: len(lines(Path("boards"))) >= count)
        assert cluster.counts(job)["waiting"] == 1
        boards = sorted(lines(Path("boards")))
        Path("gate").touch()
        cluster("wait", job)
        return boards

    assert start_gated(3, "--gpus=1") == ["big 0", "mid 0", "small 0"]
    assert start_gated(3, "--mem=6G") == ["big ", "big ", "mid "]

    for ranks, nodes, layout in [
        (16, [], (6, 6, 4)),
        (16, ["--nodes=3"], (6, 6, 4)),
        (8, ["--nodes=3"], (3, 3, 2)),
    ]:
        hosts = printed(cluster("run", "--ranks", ranks, *nodes, "printenv", "HOSTNAME"))
        assert tuple(map(hosts.count, ["big", "mid", "small"])) == layout
    done = cluster("run", "--ranks=16", "--nodes=3", "--", mpi_program())
    assert done.stdout == "16 ranks sum to 120\n"
