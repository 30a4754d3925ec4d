"""Blocks that are pods of a real Kubernetes cluster, with no file in common with the server."""

import base64
import json
import subprocess
import sys
from pathlib import Path

import pytest

from file_pipeline import check_pipeline
from harness import sortie, wait_until

CALLS = """
import beside, socket, sortie

with sortie.Executor(dir="cluster") as pool:
    assert list(pool.map(beside.negate, range(200))) == [-n for n in range(200)]
    assert list(pool.stream(map, beside.negate, pool.stream(range, 300))) == [*range(0, -300, -1)]
    print(pool.submit(socket.gethostname).result())
"""


def await_reason(cluster, text):
    def reasons():
        return [block["reason"] for block in cluster.json("blocks") if text in block["reason"]]

    return wait_until(reasons)[0]


def test_a_run_on_a_stock_image_leaves_nothing(space):
    text = "$(HOME) $$ 'quoted' \\"
    site = space.site(
        setup="SUM=$(expr 1 + 2); export SUM",
        env={"TEXT": text},
        prefix="trial",
        user=1234,
        non_root=True,
    )
    space.kubectl("label", "namespace", space.name, "pod-security.kubernetes.io/enforce=restricted")
    task = 'echo {index} "$TEXT" $SUM $(id -u) $(hostname | cut -d- -f1,2) ${{KUBECONFIG-unset}}'
    done = sortie("run", *site, "--array", "1-3", "--shell", task, prefix=space.prefix)
    assert sorted(done.stdout.splitlines()) == [
        f"{index} {text} 3 1234 trial-sortie unset" for index in (1, 2, 3)
    ]
    assert space.get("secrets") == []
    space.await_empty()


def test_a_pod_shows_no_secret_and_takes_no_result_with_it(space, standing):
    standing("up", *space.site(setup="export A=hush1", env={"B": "hush2"}))
    assert standing("run", "--shell", "echo $A $B").stdout == "hush1 hush2\n"
    assert "hush" not in str(space.get("pods"))
    for flag in ("--stdout", "--creates"):
        said = standing("run", flag, "/out", "touch", "/out", code=None).stderr
        assert "out would be lost with its pod" in said
    standing("run", "--stdout", "/dev/null", "true")


def test_a_file_pipeline_runs_in_pods(space, standing, tmp_path):
    standing("up", *space.site())
    check_pipeline(tmp_path, lambda *args: standing("run", *args))
    standing("run", "--creates", "made", "--stdout", "log", "--shell", "echo a > made; echo b")
    assert [(tmp_path / name).read_text() for name in ("made", "log")] == ["a\n", "b\n"]


@pytest.mark.timeout(400)  # this counts the making of the image, as it is the first to need it
def test_a_mixed_campaign(space, standing, science_image):
    standing("up", *space.site(image=science_image, max_blocks=2))
    commands = standing.submit("--array", "0-199", "--", "echo", "{index}")
    ranks = standing.submit("--array", "0-2", "--ranks", 2, "--", "ranks")
    Path("beside.py").write_text("def negate(number): return -number")
    host = subprocess.check_output(
        [*space.prefix, sys.executable, "-c", CALLS],
        text=True,
    )
    standing("wait", commands, ranks)
    assert standing("logs", commands).stdout.split() == [str(index) for index in range(200)]
    assert standing("logs", ranks).stdout == "2 ranks sum to 1\n" * 3
    assert f"{space.name}/{host.strip()}" in [b["scheduler_id"] for b in standing.json("blocks")]
    standing("down")
    space.await_empty()


def test_a_campaign_outlasts_several_walltimes(space, standing, science_image):
    """Its pods use a binary in the image, which needs no right to run commands in them."""
    space.forbid("pods/exec")
    standing("up", *space.site(image=science_image, binary="/own-sortie", cpus=4, walltime="15s"))
    slow = "[ $(hostname | cut -d- -f3) -ge 3 ] || sleep 0.5"  # until the third block
    commands = standing.submit("--array", "0-119", "--max-running", 2, "--shell", slow)
    mpi = ["--ranks", 2, "--max-running", 1, "--shell", f"{slow}; exec ranks"]
    ranks = standing.submit("--array", "0-23", *mpi)
    (pod, *_) = wait_until(lambda: space.get("pods"))
    assert pod["spec"]["activeDeadlineSeconds"] == 15
    standing("wait", commands, ranks)
    assert [standing.counts(job)["done"] for job in (commands, ranks)] == [120, 24]
    assert standing("logs", ranks).stdout == "2 ranks sum to 1\n" * 24
    assert len(standing.json("blocks")) >= 3
    assert "its block reached its walltime" in standing("tasks", commands, "--json").stdout


def test_requests_limits_a_volume_and_the_secret(space, standing, tmp_path):
    (tmp_path / "data").mkdir()
    storage = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    size, path = {"storage": "1Gi"}, {"path": str(tmp_path / "data")}
    space.apply("PersistentVolume", "data", spec={**storage, "capacity": size, "hostPath": path})
    space.apply("PersistentVolumeClaim", "data", spec={**storage, "resources": {"requests": size}})
    site = space.site(
        cpus=3,
        mem="300M",
        requests={"cpu": "150m", "memory": "100Mi"},
        limits={"ephemeral-storage": "1Gi"},
        volumes=[{"claim": "data", "path": "/data"}],
        annotations={"owner": "me"},
    )
    standing("up", *site)
    limit = "/sys/fs/cgroup/memory/memory.limit_in_bytes"
    standing("wait", standing.submit("--shell", f"cat {limit} > /data/limit"))
    assert int((tmp_path / "data/limit").read_text()) == 300 << 20
    assert [(w["cpus"], w["mem"]) for w in standing.json("workers")] == [(3, 300 << 20)]

    pod, secret = space.get("pods,secrets")
    assert pod["metadata"]["annotations"] == {"owner": "me"}
    assert pod["spec"]["enableServiceLinks"] is False
    assert pod["spec"]["containers"][0]["resources"] == {
        "requests": {"cpu": "150m", "memory": "100Mi", "ephemeral-storage": "1Gi"},
        "limits": {"cpu": "3", "memory": "300Mi", "ephemeral-storage": "1Gi"},
    }
    key = json.loads((standing.dir / "access.json").read_text())["key"]
    assert json.loads(base64.b64decode(secret["data"]["access.json"]))["key"] == key
    assert key.splitlines()[-2] not in json.dumps(pod)
    assert secret["metadata"]["ownerReferences"][0]["uid"] == pod["metadata"]["uid"]


def test_a_deleted_pod_is_replaced(space, standing):
    standing("up", *space.site())
    task = "echo attempt $SORTIE_ATTEMPT; [ $SORTIE_ATTEMPT = 2 ] || exec sleep 600"
    job = standing.submit("--shell", task)
    standing.await_count(job, "running", 1)
    # Had the worker no SIGTERM, the pod would stay for all of its grace period.
    space.kubectl("delete", "pods", "--all", "--grace-period=600", "--timeout=60s")
    standing("wait", job)
    assert standing("logs", job).stdout == "attempt 2\n"
    assert len(standing.json("blocks")) == 2


def test_an_unschedulable_pod_waits_and_starts_under_a_later_server(space, standing):
    standing("up", *space.site(node_selector={"for": space.name}))
    job = standing.submit("--", "hostname")
    assert "didn't match Pod's node affinity/selector" in await_reason(standing, "Unschedulable")
    assert [block["state"] for block in standing.json("blocks")] == ["queued"]

    standing.kill_server()
    space.kubectl("delete", "secrets", "--all")  # as if the server had died before it made one
    space.kubectl("label", "node", "lab", f"for={space.name}")
    standing("up")
    standing("wait", job)
    (block,) = standing.json("blocks")
    assert block["scheduler_id"] == f"{space.name}/{standing('logs', job).stdout.strip()}"


def test_a_full_quota_is_waited_out(space, standing):
    space.apply("ResourceQuota", "few", spec={"hard": {"pods": "0"}})
    standing("up", *space.site())
    job = standing.submit("--", "true")
    await_reason(standing, "exceeded quota: few")
    space.kubectl("delete", "resourcequota", "few")
    standing("wait", job)
    assert "failed" not in [block["state"] for block in standing.json("blocks")]


def test_a_pod_whose_image_cannot_be_pulled_stays_and_starts_when_it_can(space, standing):
    standing("up", *space.site())
    job = standing.submit("--", "true")
    standing("wait", job)
    (good,) = space.get("pods")
    standing("down")
    space.await_empty()

    standing("up", *space.site(image="127.0.0.1:1/missing:1"))
    job = standing.submit("--", "true")
    wait_until(lambda: standing.json("blocks")[-1]["stalled"])
    space.kubectl(
        "set", "image", "pods", "--all", f"worker={good['spec']['containers'][0]['image']}"
    )
    standing("wait", job)
    assert [block["state"] for block in standing.json("blocks")] == ["ended", "running"]


@pytest.mark.parametrize(
    ("keys", "forbidden", "words"),
    [
        ({"image": "127.0.0.1:1/missing:1"}, None, ["ImagePull", "127.0.0.1:1/missing:1"]),
        ({"image": "NO::NAME"}, None, ["can never start", "InvalidImageName"]),
        ({"setup": "echo no such module; exit 3"}, None, ["exit code 3", "no such module"]),
        ({}, "pods/exec", ["can never start", '"pods/exec"', "`binary`"]),
        ({}, "secrets", ["refused", 'cannot create resource "secrets"']),
    ],
    ids=["image", "name", "setup", "exec", "secrets"],
)
def test_a_pod_that_cannot_work_says_why(space, standing, keys, forbidden, words):
    space.forbid(forbidden)
    standing("up", *space.site(**keys))
    standing.submit("--", "true")
    reason = await_reason(standing, words[0])
    assert [word for word in words if word not in reason] == [], reason
    standing("down")
    space.await_empty()
