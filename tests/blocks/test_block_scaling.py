"""Blocks are asked for when there is work that fits them, and given back when there is none."""

import subprocess
import sys
from datetime import datetime
from pathlib import Path

import pytest
from pools import await_none_live, site, states, usage

from harness import gated, lines, processes_with, sortie, wait_until


def test_each_pool_is_asked_only_for_work_that_fits_it(cluster):
    cluster("up", "--site", site(gpu={"gpus": 1}, small={}, wide={"cpus": 4}, spare={}))
    assert cluster.json("workers") == []
    asked = []
    for flags, pool in [
        ([], "small"),
        (["--cpus", 3], "wide"),
        (["--gpus", 1], "gpu"),
        (["--pool", "spare"], "spare"),
    ]:
        assert cluster("run", *flags, "--shell", "echo $POOL").stdout == f"{pool}\n"
        asked.append(pool)
        assert [block["pool"] for block in cluster.json("blocks")] == asked

    refusal = cluster("submit", "--pool", "smal", "true", code=2).stderr
    assert "there is no pool smal; the site file has gpu, small, wide, spare" in refusal


def test_a_chain_holds_one_block(cluster):
    steps = ["  s0: {run: echo 0 >> order}"]
    steps += [f"  s{n}: {{run: echo {n} >> order, after: [s{n - 1}]}}" for n in range(1, 10)]
    Path("chain.yaml").write_text("\n".join(["steps:", *steps, ""]))
    cluster("run", "--site", site(p={"max_blocks": 10}), "--file", "chain.yaml")
    assert lines(Path("order")) == list("0123456789")
    assert states(cluster) == ["ended"]


def test_one_long_task_holds_one_block(cluster):
    cluster("up", "--site", site(p={"max_blocks": 3, "idle": "0.2s"}))
    tail = "[ {index} != 1 ] || until [ -e last ]; do sleep 0.02; done"
    job = cluster.submit("--array", "0-2", *gated(after=tail))
    wait_until(lambda: len(lines(Path("starts"))) == 3)
    Path("gate").touch()
    wait_until(lambda: sorted(states(cluster)) == ["ended", "ended", "running"])
    assert cluster.counts(job)["running"] == 1

    Path("last").touch()
    cluster("wait", job)
    await_none_live(cluster)
    assert [block["reason"] for block in cluster.json("blocks")] == ["it was idle for 200ms"] * 3
    assert [task["attempts"] for task in cluster.json("tasks", job)] == [1, 1, 1]


def test_min_blocks_come_with_no_work_and_outstay_the_idle_time(cluster):
    cluster("up", "--site", site(p={"min_blocks": 1, "max_blocks": 2, "idle": "0.2s"}))
    wait_until(lambda: cluster.json("workers"))
    job = cluster.submit("--array", "0-3", *gated())
    wait_until(lambda: len(lines(Path("starts"))) == 2)
    Path("gate").touch()
    cluster("wait", job)
    wait_until(lambda: sorted(states(cluster)) == ["ended", "running"])
    cluster("run", "true")
    assert sorted(states(cluster)) == ["ended", "running"]
    wait_until(
        lambda: "is kept for its pool's min_blocks; no task waits" in cluster("blocks").stdout
    )

    cluster("down")
    assert states(cluster) == ["ended", "ended"]
    wait_until(lambda: not processes_with(str(cluster.dir)))


def test_live_blocks_hold_their_whole_walltime_of_the_budget(cluster):
    cluster("up", "--site", site(budget=2.5, p={"walltime": "1h", "max_blocks": 4}))
    job = cluster.submit("--array", "0-3", *gated())
    wait_until(lambda: len(lines(Path("starts"))) == 2)
    cluster.kill_server()
    cluster("up")
    wait_until(lambda: [w["state"] for w in cluster.json("workers")] == ["busy", "busy"])
    shown = cluster.json("usage")
    assert (shown["budget_node_hours"], shown["budget_left_node_hours"]) == (2.5, 0.5)

    Path("gate").touch()
    cluster("wait", job)
    assert states(cluster) == ["running", "running"]
    assert len(lines(Path("starts"))) == 4


def test_a_spent_budget_stays_spent_after_a_restart(cluster):
    budget = 1.0001  # one block, and 0.36 s to spare
    cluster("up", "--site", site(budget=budget, p={"walltime": "1h"}))
    cluster("run", "sleep", 0.5)
    cluster("down")
    cluster("up")
    paid = usage(cluster)["p"]["paid_node_hours"]
    assert paid > 0.5 / 3600
    assert cluster.json("usage")["budget_left_node_hours"] == pytest.approx(budget - paid)
    refusal = cluster("run", "true", code=1).stderr
    assert "a block of pool p takes 1 node-hours, and budget_node_hours has" in refusal
    assert states(cluster) == ["ended"]

    site(budget=2, p={"walltime": "1h"})
    cluster("reload")
    cluster("run", "true")


def test_blocks_and_usage_agree_with_what_ran(cluster):
    cluster("up", "--site", site(p={"nodes": 2, "cpus": 2}, unused={}))
    job = cluster.submit("sleep", 0.5)
    cluster("wait", job)
    wait_until(lambda: len(cluster.json("workers")) == 2)
    (block,) = cluster.json("blocks")
    expected = {"id": 1, "pool": "p", "state": "running", "ended": None}
    assert block.items() >= {**expected, "nodes": 2, "workers": 2}.items()
    assert block["scheduler_id"]
    assert {str(worker["block"]) for worker in cluster.json("workers")} == {"1"}
    assert usage(cluster)["p"]["blocks"] == 1

    cluster("down")
    (block,) = cluster.json("blocks")
    held = datetime.fromisoformat(block["ended"]) - datetime.fromisoformat(block["started"])
    assert block["node_hours"] * 3600 == pytest.approx(2 * held.total_seconds(), abs=0.01)
    pools = usage(cluster)
    assert (pools["p"]["blocks"], pools["p"]["paid_node_hours"]) == (0, block["node_hours"])
    # The task had half of one of the two nodes.
    assert 0.5 / 2 / 3600 <= pools["p"]["used_node_hours"] <= block["node_hours"] / 4
    assert (pools["unused"]["paid_node_hours"], pools["unused"]["used_node_hours"]) == (0, 0)


@pytest.mark.usefixtures("cluster")
def test_sortie_site_names_the_file_unless_local_workers_are_asked_for(monkeypatch):
    monkeypatch.setenv("SORTIE_SITE", str(site(named={})))
    assert sortie("run", "--shell", "echo $POOL").stdout == "named\n"
    assert sortie("run", "--local-cpus", 1, "--shell", "echo $POOL").stdout == "\n"
    wait_until(lambda: not processes_with(f"HOME={Path.home()}\0"))


EXECUTOR = """
import os, sortie

with sortie.Executor(site="site.yaml") as pool:
    print(pool.submit(os.getenv, "POOL").result())
    print(pool.options(pool="second").submit(os.getenv, "POOL").result())
    print(pool.options(pool="second").shell("echo $POOL").result().stdout, end="")
"""


@pytest.mark.usefixtures("cluster")
def test_an_executor_takes_a_site_and_gives_its_blocks_back():
    site(first={}, second={})
    said = subprocess.check_output([sys.executable, "-c", EXECUTOR], text=True)
    assert said.split() == ["first", "second", "second"]
    wait_until(lambda: not processes_with(f"HOME={Path.home()}\0"))
