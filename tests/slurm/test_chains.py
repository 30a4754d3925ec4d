"""Chains of large values give the right sums, whatever happens to the nodes that hold them."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from harness import wait_until
from programs import chains
from programs.chains import LINKS, MIDDLE, RESTING, SIZE

NODES = ["node1", "node2", "node3"]
CORES = RESTING // len(NODES)
UP = ["up", "--local-workers", 0]

ONE_ARGUMENT = """
import os, socket, sys, zlib, sortie

def look(data):
    return socket.gethostname(), zlib.crc32(data)

data, nodes = os.urandom(int(sys.argv[1])), sys.argv[2:]
with sortie.Executor(dir="cluster") as pool:
    futures = [pool.options(uses=f"{node}=1").submit(look, data) for node in nodes]
    assert [future.result() for future in futures] == [(node, look(data)[1]) for node in nodes]
"""


class Chains:
    """Runs programs/chains.py on the login host until it is halfway."""

    def __init__(self, cluster, running=0):
        self.count = RESTING + running
        command = [*cluster.prefix, sys.executable, chains.__file__, str(running)]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
        cluster.started.append(self.process)
        assert self.process.stdout.readline() == "halfway\n"
        wait_until(lambda: sum(link == MIDDLE for _, link, _ in chains.runs()) == running)

    def resting_on(self, node):
        runs = chains.runs()
        return {c for c, link, host in runs if c < RESTING and (link, host) == (MIDDLE - 1, node)}

    def finish(self, node=""):
        """Checks the sums, and returns the chains of which some call ran more than once."""
        Path("gate").touch()
        printed, _ = self.process.communicate(f"{node}\n", timeout=150)
        assert self.process.returncode == 0
        arrays = (chains.first_array(chain) + sum(range(LINKS)) for chain in range(self.count))
        assert json.loads(printed) == list(map(chains.weighted_sum, arrays))
        runs = Counter((chain, link) for chain, link, _ in chains.runs())
        return {chain for (chain, _), count in runs.items() if count > 1}


@pytest.fixture
def three_nodes(lab, standing):
    """Each node has a resource of its own name, by which a call can be sent there."""
    standing(*UP)
    for node in NODES:
        standing.start("worker", f"--cpus={CORES}", f"--resource={node}=9", prefix=lab.on(node))
    wait_until(lambda: len(standing.json("workers")) == len(NODES))
    return standing


def only_copies(cluster):
    """The bytes on each host that are nowhere else."""
    return {
        worker["host"]: worker["values"]["only_copy_bytes"] for worker in cluster.json("workers")
    }


def fullest_first(script):
    return sorted(NODES, key=lambda node: -len(script.resting_on(node)))


def test_chains_move_between_nodes_and_pass_the_login_node_by(lab, three_nodes):
    before = sum(lab.traffic("login"))
    script = Chains(three_nodes)
    *others, reader = fullest_first(script)
    moving = sum(len(script.resting_on(node)) for node in others) * SIZE
    assert sum(only_copies(three_nodes)[node] for node in others) >= moving > 0
    received = lab.traffic(reader).received
    assert script.finish(reader) == set()
    assert lab.traffic(reader).received - received >= moving
    assert sum(lab.traffic("login")) - before < 0.02 * RESTING * LINKS * SIZE


def test_an_argument_for_every_node_leaves_the_login_node_once(lab, three_nodes):
    size, before = 2 * SIZE, lab.traffic("login").sent
    command = [*lab.on("login"), sys.executable, "-c", ONE_ARGUMENT, str(size), *NODES]
    subprocess.run(command, check=True, timeout=150)
    assert size <= lab.traffic("login").sent - before < 1.5 * size


def test_chains_are_right_through_a_cut_between_two_workers(lab, three_nodes):
    script = Chains(three_nodes)
    holder, _, reader = fullest_first(script)
    behind_the_cut = len(script.resting_on(holder)) * SIZE
    assert only_copies(three_nodes)[holder] >= behind_the_cut
    before = lab.traffic("login").sent
    lab.do("cut", holder, reader)
    try:
        assert script.finish(reader) == set()
    finally:
        lab.do("mend", holder, reader)
    # The server has relayed those values, and none of the third node's.
    assert behind_the_cut <= lab.traffic("login").sent - before < behind_the_cut + SIZE


def test_chains_are_right_through_a_killed_server(lab, three_nodes):
    script = Chains(three_nodes, running=RESTING)
    assert sum(only_copies(three_nodes).values()) >= RESTING * SIZE
    before = sum(lab.traffic("login"))
    three_nodes.kill_server()
    Path("gate").touch()  # so these calls end while there is no server
    three_nodes(*UP)
    assert script.finish() == set()
    assert three_nodes.json("status")["server"]["epoch"] == 2
    assert sum(lab.traffic("login")) - before < SIZE


def test_chains_are_right_through_an_idle_release(standing):
    def write_site(min_blocks):
        pool = {"provider": "slurm", "walltime": "10m", "poll": "1s", "idle": "1s", "cpus": CORES}
        pool |= {"exclusive": True, "min_blocks": min_blocks, "max_blocks": len(NODES)}
        Path("site.yaml").write_text(json.dumps({"pools": {"p": pool}}))

    write_site(min_blocks=len(NODES))
    standing("up", "--site", "site.yaml")
    script = Chains(standing)
    assert sum(only_copies(standing).values()) >= RESTING * SIZE
    write_site(min_blocks=0)
    standing("reload")
    wait_until(lambda: {block["state"] for block in standing.json("blocks")} == {"ended"})
    assert all("idle" in block["reason"] for block in standing.json("blocks"))
    assert script.finish() == set()


def test_chains_are_right_through_a_crashed_node(lab, three_nodes):
    """It is the last test, as the lab keeps the damage."""
    script = Chains(three_nodes, running=RESTING)
    victim = fullest_first(script)[0]
    resting = script.resting_on(victim)
    running = {chain for chain, link, host in chains.runs() if (link, host) == (MIDDLE, victim)}
    assert only_copies(three_nodes)[victim] >= len(resting) * SIZE
    assert len(running) == CORES
    lab.do("crash", victim)
    # The other nodes are full until the gate opens, so the loss stays in view.
    wait_until(lambda: "to replace lost values" in three_nodes.json("why", 1)["reason"])
    assert three_nodes.json("why", 1)["values"]["lost_bytes"] >= len(resting) * SIZE
    waiting = [task["index"] for task in three_nodes.json("tasks", 1) if task["state"] == "waiting"]
    reasons = " ".join(three_nodes.json("why", 1, index)["reason"] for index in waiting)
    assert "its value was lost" in reasons and "an input was lost" in reasons
    assert script.finish() == resting | running
