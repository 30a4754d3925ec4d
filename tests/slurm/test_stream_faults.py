"""A stream between the lab's nodes, whose links are cut and whose node crashes."""

import subprocess
import sys
from pathlib import Path

from harness import Cluster, lines, wait_until

# The values go from node1 or node3, through a stage on node2, to the script. The script stops
# twice, far enough apart that the buffers cannot carry it from one fault past the next.
SCRIPT = """
import os, pathlib, socket, sys, time, sortie

def numbers():
    with open("sources", "a") as file:
        print(socket.gethostname(), file=file)
    for number in range(3000):
        yield number, bytes([number % 256]) * 1000

def checked(values):
    for number, data in values:
        assert data == bytes([number % 256]) * 1000
        yield number

with sortie.Executor(dir=sys.argv[1]) as pool:
    source = pool.options(needs={"role": "source"}).stream(numbers)
    received = []
    for number in pool.options(needs={"role": "stage"}).stream(checked, source):
        received.append(number)
        if number in (500, 1500):
            pathlib.Path(f"at-{number}").touch()
            while not os.path.exists(f"after-{number}"):
                time.sleep(0.02)
assert received == list(range(3000))
"""


def test_a_stream_goes_on_through_a_cut_and_a_crashed_node(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cluster = Cluster(tmp_path / "cluster", lab.on("login"))
    cluster("up", "--local-workers", 0)
    script = subprocess.Popen([*lab.on("login"), sys.executable, "-c", SCRIPT, cluster.dir])
    try:
        cluster.add_worker("--cpus", 1, "--label", "role=source", prefix=lab.on("node1"))
        cluster.add_worker("--cpus", 1, "--label", "role=stage", prefix=lab.on("node2"))
        wait_until(Path("at-500").exists)
        lab.do("cut", "node1", "node2")
        Path("after-500").touch()
        cluster.add_worker("--cpus", 1, "--label", "role=source", prefix=lab.on("node3"))
        wait_until(Path("at-1500").exists)
        assert lines(Path("sources")) == ["node1"]
        lab.do("crash", "node1")
        Path("after-1500").touch()
        assert script.wait(120) == 0
        assert lines(Path("sources")) == ["node1", "node3"]
    finally:
        script.kill()
        script.wait()
        cluster.close()
