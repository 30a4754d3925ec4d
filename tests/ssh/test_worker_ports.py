"""The workers' own ports and the server's relay, between the lab's hosts."""

import json
import subprocess
import sys

import pytest

from harness import Cluster, lines, wait_until

PORT = 50123

# A call on node2 sends some megabytes to a call on node1 and back, and so does the script. With
# "cut", the caller then waits for a silent connection to be noticed, and connects again.
SCRIPT = """
import importlib, os, pathlib, sys, threading
import sortie
from sortie._client.job.sockets import address_of
from sortie._node import sockets as in_script

def serve():
    def echo(channel):
        try:
            while True:
                channel.send(*channel.receive())
        except EOFError:
            pass
    with importlib.import_module("_sortie.sockets").listen() as listener:
        while True:
            threading.Thread(target=echo, args=[listener.accept()]).start()

def exchange(channel):
    data = os.urandom(4 << 20)
    channel.send(1, 2, b"", [data])
    assert channel.receive() == (1, 2, b"", [data])

def call(address, cut):
    sockets = importlib.import_module("_sortie.sockets")
    channel = sockets.connect(sockets.Address(*address))
    exchange(channel)
    if cut:
        pathlib.Path(cut).write_text("connected")
        try:
            channel.receive()
        except sockets.Closed:
            exchange(sockets.connect(sockets.Address(*address)))

pool = sortie.Executor(dir=sys.argv[1], python=sys.executable)
address = address_of(pool._job, pool.options(needs="host=node1").submit(serve))
exchange(in_script.connect(address))
pool.options(needs="host=node2").submit(call, tuple(address), sys.argv[2]).result()
pool.kill()
"""

# The script reads 12 MB that node1 holds, half of them after the executor has ended.
READER = """
import sys, sortie
with sortie.Executor(dir=sys.argv[1], python=sys.executable) as pool:
    on_node1, table = pool.options(needs="host=node1"), pool.put(bytes(100_000))
    futures = [on_node1.submit(lambda n: bytes([n]) * (2 << 20), n) for n in range(6)]
    for n in range(3):
        assert futures[n].result() == bytes([n]) * (2 << 20)
assert [future.result(0)[-1] for future in futures] == list(range(6))
assert table.result(0) == bytes(100_000)
"""

# Each caller asks for the worker's own protocol, and prints what the port then does.
OUTSIDER = """
import socket, ssl, sys
context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
if sys.argv[2]:
    context.load_cert_chain(sys.argv[2])
try:
    with context.wrap_socket(socket.create_connection((sys.argv[1], %d), 30)) as secure:
        secure.recv(1)  # a member gets a heartbeat
    print("admitted")
except ConnectionRefusedError:
    print("closed")
except ssl.SSLError:
    print("refused")
"""


@pytest.fixture(scope="module")
def two_workers(ssh_hosts, tmp_path_factory):
    """The server is on node3, so that a script on the login host can also reach it by ssh."""
    lab = ssh_hosts.lab
    cluster = Cluster(tmp_path_factory.mktemp("ports") / "cluster", lab.on("node3"))
    pinned = [*lab.on("node3"), "env", f"SORTIE_WORKER_PORTS={PORT}"]
    cluster("up", "--local-workers", 0, "--interface", "ib0", prefix=pinned)
    for node in "node1", "node2":
        cluster.add_worker("--cpus", 2, "--label", f"host={node}", prefix=lab.on(node))
    yield cluster
    cluster.close()


def run_script(lab, cluster, directory, cut="", meanwhile=lambda: None, script=SCRIPT):
    """Returns how many bytes the server has read meanwhile."""

    def read_so_far():
        with open(f"/proc/{cluster.server_pid()}/io") as counters:
            return int(counters.readline().split()[1])

    before = read_so_far()
    command = [*lab.on("login"), sys.executable, "-c", script, directory, cut]
    with subprocess.Popen(command, cwd=cluster.dir.parent) as process:  # where no module is to send
        meanwhile()
    assert process.returncode == 0
    return read_so_far() - before


def test_tasks_talk_without_the_server(lab, two_workers):
    assert run_script(lab, two_workers, two_workers.dir) < 2 << 20


def test_a_script_behind_ssh_reaches_a_task_through_the_relay(lab, two_workers):
    assert 8 << 20 < run_script(lab, two_workers, f"node3:{two_workers.dir}") < 10 << 20


def test_a_script_fetches_values_from_their_worker_or_through_the_relay(lab, two_workers):
    assert run_script(lab, two_workers, two_workers.dir, script=READER) < 2 << 20
    behind_ssh = f"node3:{two_workers.dir}"
    assert 12 << 20 < run_script(lab, two_workers, behind_ssh, script=READER) < 15 << 20


def test_a_cut_between_two_workers_is_noticed_and_the_server_relays(lab, two_workers, tmp_path):
    def cut():
        wait_until(lambda: lines(tmp_path / "connected"))
        lab.do("cut", "node1", "node2")

    try:
        assert run_script(lab, two_workers, two_workers.dir, tmp_path / "connected", cut) > 8 << 20
    finally:
        lab.do("mend", "node1", "node2")


def test_a_workers_port_is_where_the_site_says_and_takes_only_the_key(lab, two_workers, tmp_path):
    def dial(host, cluster=None):
        key = tmp_path / "key"
        if cluster:
            key.write_text(json.loads((cluster.dir / "access.json").read_text())["key"])
        command = [sys.executable, "-c", OUTSIDER % PORT, host, key if cluster else ""]
        return subprocess.check_output([*lab.on("login"), *command], text=True).strip()

    other = Cluster(tmp_path / "other", lab.on("login"))
    other("up", "--local-workers", 0)
    try:
        assert dial("node1-ib", two_workers) == "admitted"
        assert dial("node1-ib", other) == "refused"
        assert dial("node1-ib") == "refused"
        assert dial("node1", two_workers) == "closed"
    finally:
        other.close()
