"""Dask, always on the lab's hosts: by itself it looks for routes to the internet."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import tomllib

from harness import ROOT, Cluster, alive, lines, processes_with, sortie, wait_until

SITE = {"provider": "slurm", "walltime": "10m", "poll": "1s", "cpus": 1, "max_blocks": 3}


@pytest.fixture
def login(lab, tmp_path, monkeypatch):
    """Runs Python on the login host, where Dask finds the package's entry point."""
    monkeypatch.chdir(tmp_path)
    Path("site.yaml").write_text(json.dumps({"interface": "ib0", "pools": {"cpu": SITE}}))
    points = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    record = tmp_path / "installed" / "sortie_entry_points-0.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Name: sortie-entry-points\nVersion: 0\n")
    with open(record / "entry_points.txt", "w") as file:
        for group, named in points.items():
            print(f"[{group}]", *map(" = ".join, named.items()), sep="\n", file=file)
    monkeypatch.setenv("PYTHONPATH", f"{ROOT / 'python'}{os.pathsep}{record.parent}")
    # The lab has no route outside, so Dask would give this warning on any look for one.
    monkeypatch.setenv("PYTHONWARNINGS", "error:Couldn't detect a suitable IP address")

    def python(*args, code=0):
        command = [*lab.on("login"), sys.executable, *map(str, args)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=170, check=False)
        assert done.returncode == code, done.stderr
        return done

    yield python
    Cluster(tmp_path / "cluster", lab.on("login")).close()


def await_nothing_left(lab, tmp_path):
    wait_until(lambda: not subprocess.check_output([*lab.on("login"), "squeue", "--noheader"]))
    wait_until(lambda: not processes_with(f"{tmp_path}/"))


def test_the_example_summarises_logs_on_blocks(login, lab, tmp_path):
    done = login(ROOT / "examples/dask_traces.py", "--megabytes", 3, "--site", "site.yaml")
    first, _, *rows = done.stdout.splitlines()
    read, written = map(int, re.findall(r"\d+", first))
    assert read == written == sum(int(row.split()[1]) for row in rows) > 20_000
    assert [float(row.split()[3]) for row in rows] == pytest.approx([2, 8, 20, 120], rel=0.1)
    await_nothing_left(lab, tmp_path)


SCALING = """
import logging.handlers, os, pickle, time, pytest, sortie
from distributed import Client
from sortie.dask import SortieCluster

def until(condition):
    while not condition():
        time.sleep(0.02)

def holders(future):
    return {worker.name for worker in cluster.scheduler.tasks[future.key].who_has or ()}

with pytest.raises(TypeError, match="walltime in a site file"):
    SortieCluster(walltime="1:00:00")
with pytest.raises(TypeError, match="DASK_TEMPORARY_DIRECTORY"):
    SortieCluster(local_directory="/tmp")
with SortieCluster(1, local_cpus=1, python="false", retries=0) as cluster:
    with pytest.raises(sortie.ClusterError, match="sortie-0 has ended for good"):
        cluster.wait_for_workers(1)
    with Client(cluster) as client, pytest.raises(Exception, match="timed out after 3"):
        client.submit(abs, -1).result()

with SortieCluster(local_cpus=3, memory="1GiB") as cluster, Client(cluster) as client:
    logging.getLogger("sortie").addHandler(said := logging.handlers.BufferingHandler(99))
    early = client.submit(abs, -1)
    until(lambda: any("call cluster.scale(N)" in each.getMessage() for each in said.buffer))
    cluster.scale(cores=2)
    assert early.result() == 1
    del early
    client.wait_for_workers(2)
    assert cluster.executor.shell("echo beside").result().stdout == "beside\\n"
    security = pickle.loads(pickle.dumps(cluster.security))
    with Client(cluster.scheduler_address, security=security, set_as_default=False) as second:
        assert second.submit(pow, 2, 3).result() == 8
    assert cluster.scheduler.address.startswith("tls://127.0.0.1:")
    assert all(2**29 < w.memory_limit < 2**30 for w in cluster.scheduler.workers.values())

    # Scattered data cannot be computed again, so it outlives a worker only by being handed over.
    kept = client.scatter("kept", workers=["sortie-0"])
    def near_end():
        os.environ["SORTIE_DEADLINE"] = str(time.time() + 30)
    client.run(near_end, workers=[cluster.scheduler.aliases["sortie-0"]], nanny=True)
    until(lambda: len(cluster.scheduler.workers) == 1)
    assert (holders(kept), kept.result()) == ({"sortie-1"}, "kept")

    # Data wakes the workers that were given back, as a task would.
    del kept
    cluster.idle = 0.1
    until(lambda: not cluster.scheduler.workers)
    cluster.idle = None
    assert client.scatter("again", timeout=120).result() == "again"

    assert cluster.adapt(maximum_jobs=1, interval="50ms").maximum == 1
    until(lambda: not cluster.workers and cluster.executor.workers()[0]["used_cpus"] == 0)
    cores = client.submit(lambda: os.environ["SORTIE_CPUS"])
    assert cores.result() == "1"

    # With nowhere to put its data it still leaves, and no task is blamed for that.
    stuck, long = client.scatter("stuck"), client.submit(time.sleep, 600)
    until(lambda: any(client.processing().values()))
    client.run(near_end, nanny=True)
    until(lambda: not cluster.scheduler.workers)
    assert cluster.scheduler.tasks[long.key].suspicious == 0
"""


def test_a_cluster_scales_adapts_and_retires_its_workers(login, lab, tmp_path):
    login("-c", SCALING)
    await_nothing_left(lab, tmp_path)


DEAD_SERVER = """
import os, signal, sys
from sortie.dask import SortieCluster

with SortieCluster(dir="cluster", python="/nowhere/python") as cluster:
    cluster.scale(jobs=1)
    cluster.wait_for_workers(1)
    os.kill(int(sys.argv[1]), signal.SIGKILL)
"""


def local_site(python=sys.executable):
    pool = {"provider": "local", "cpus": 2, "python": python}
    Path("local.yaml").write_text(json.dumps({"pools": {"here": pool}}))
    return ["--site", "local.yaml"]


def test_workers_use_the_pools_python_and_closing_needs_no_server(login, lab, tmp_path):
    cluster = Cluster(tmp_path / "cluster", lab.on("login"))
    cluster("up", *local_site())
    login("-c", DEAD_SERVER, cluster.server_pid())


DRAWS = """
import pickle
from random import random
from numpy.random import normal
from distributed import Client
from sortie.dask import SortieCluster

with SortieCluster(site="local.yaml") as cluster, Client(cluster) as client:
    cluster.scale(1)
    draws = client.gather([client.submit(lambda _: (random(), normal()), n) for n in range(8)])
    assert [len(set(column)) for column in zip(*draws)] == [8, 8], draws
    assert pickle.loads(pickle.dumps(random))() == random(), "the script's own pickle is no copy"
"""


def test_tasks_draw_numbers_of_their_own(login):
    local_site()
    login("-c", DRAWS)


CLIENT = """
import http.cookiejar, socket, ssl, sys, urllib.request, psutil, pytest
from distributed import Client

def ports():
    family = [psutil.Process(), psutil.Process().parent()]
    return [c.laddr[:2] for p in family for c in p.net_connections() if c.status == "LISTEN"]

with Client(scheduler_file="scheduler.json") as client:
    client.wait_for_workers(1)
    assert client.submit(socket.gethostname).result().startswith("node")
    [of_worker] = client.run(ports).values()
    own = client.run_on_scheduler(lambda dask_scheduler: (dask_scheduler.ip, dask_scheduler.port))

assert len(of_worker) == 2
keyless = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
keyless.check_hostname, keyless.verify_mode = False, ssl.CERT_NONE
for host, port in [own, *of_worker]:
    assert host.startswith("10.78."), "not on ib0"
    with pytest.raises(OSError), keyless.wrap_socket(socket.create_connection((host, port))) as tls:
        if not tls.recv(1):
            raise ConnectionResetError

link = sys.argv[1]
browser = urllib.request.build_opener(
    urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor(http.cookiejar.CookieJar())
)
counts = link.partition("/status")[0] + "/json/counts.json"
for refused in (counts, link[:-1]):
    with pytest.raises(OSError, match="403"):
        browser.open(refused)
assert b"Bokeh" in browser.open(link).read()
assert b'"workers": 1' in browser.open(counts).read()
"""


def test_start_serves_its_owner_alone_and_stop_leaves_nothing(login, lab, tmp_path):
    cluster = Cluster(tmp_path / "cluster", lab.on("login"))
    Path("scheduler.json").write_text('{"type": "Scheduler", "address": "tcp://login:8786"}')
    start = ["dask", "start", "--site", "site.yaml", "--python", sys.executable]
    said = cluster(*start).stdout
    assert re.search(r"ssh -N -L (\d+):10\.78\.0\.\d:\1 \S+@login\n", said)
    assert cluster(*start).stdout == said
    assert "with other flags" in cluster(*start, "--workers", 2, code=2).stderr
    link = cluster.json("status", "dask")["services"][0]["pages"][0]["url"]
    assert link in said
    (page,) = cluster.json("dashboard")["pages"]
    assert page["url"] == re.sub(r"10\.78\.0\.\d", "127.0.0.1", link)
    assert (cluster.dir / "dask.pem").stat().st_mode & 0o077 == 0

    # Neither a job of the same name nor a stall of the server gets in the way.
    cluster("cancel", cluster.submit("--name", "dask", "--cpus", 1, "--", "true"))
    os.kill(cluster.server_pid(), signal.SIGSTOP)
    time.sleep(2.5)  # longer than an idle server waits
    os.kill(cluster.server_pid(), signal.SIGCONT)
    login("-c", CLIENT, link)
    cluster("dask", "stop")
    assert json.loads((cluster.dir / "access.json").read_text())["stopped"]
    await_nothing_left(lab, tmp_path)
    assert "was not running" in cluster("dask", "stop").stdout
    assert "`sortie dask start` starts it" in login("-c", CLIENT, code=1).stderr


def test_dask_with_no_work_stops_even_while_it_has_no_server(login, lab, tmp_path):
    cluster = Cluster(tmp_path / "cluster", lab.on("login"))
    gate = "echo $$ > pid; until [ -e gate ]; do sleep 0.02; done"
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\n{gate}; exec {shlex.quote(sys.executable)} "$@"\n')
    python.chmod(0o700)
    flags = [*local_site(str(python)), "--python", "/nowhere/python", "--idle", "0.1s"]
    start = cluster.start("dask", "start", *flags)
    [scheduler] = wait_until(lambda: lines(tmp_path / "pid"))
    os.killpg(start.pid, signal.SIGKILL)
    cluster.kill_server()
    Path("gate").touch()
    wait_until(lambda: not alive(scheduler))
    cluster("up")
    await_nothing_left(lab, tmp_path)
    assert cluster.json("status", "dask")["reason"] == "it had no work for 100ms"
    assert cluster.json("tasks", "dask")[0]["attempts"] == 1

    cluster("up")
    assert "until_idle" not in (cluster.dir / "settings.json").read_text()


def test_of_two_starts_one_wins_and_stop_needs_no_server(login, lab, tmp_path):
    cluster = Cluster(tmp_path / "cluster", lab.on("login"))
    cluster("up", "--local-cpus", 1)
    busy = cluster.submit("--", "sleep", 600)
    cluster.await_count(busy, "running", 1)
    start = ["dask", "start", "--python", sys.executable, "--workers"]
    rivals = [cluster.start(*start, count) for count in (1, 2)]
    wait_until(lambda: 2 in [rival.poll() for rival in rivals])
    assert len(cluster.json("status")["jobs"]) == 2
    for rival in rivals:
        if rival.poll() is None:
            os.killpg(rival.pid, signal.SIGKILL)
    cluster.kill_server()
    assert "`sortie down`" in cluster("dask", "stop", code=1).stderr
    cluster("up")
    cluster("cancel", busy)
    cluster.await_count("dask", "running", 1)
    cluster.kill_server()
    assert "has stopped" in cluster("dask", "stop").stdout
    await_nothing_left(lab, tmp_path)
    assert cluster.json("status", "dask")["state"] == "canceled"


def test_start_fails_when_its_only_pool_does(login, lab, tmp_path):
    cluster = Cluster(tmp_path / "cluster", lab.on("login"))
    Path("bad.yaml").write_text(json.dumps({"pools": {"cpu": {**SITE, "partition": "nope"}}}))
    start = ["dask", "start", "--site", "bad.yaml", "--python", sys.executable]
    assert "invalid partition" in cluster(*start, code=1).stderr
    await_nothing_left(lab, tmp_path)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--python", "false"], "pip install 'sortie-hpc[dask]'"),
        (["--mem", "4"], "--mem"),
        (["--scheduler-file", "notes.txt"], "is not a scheduler file"),
        (["--dir", "far:dir"], "do not pass through ssh"),
    ],
)
def test_start_refuses_bad_input_before_it_starts_anything(cluster, flags, words, monkeypatch):
    Path("notes.txt").write_text("mine")
    given = {"--dir": cluster.dir, "--python": sys.executable, flags[0]: flags[1]}
    said = sortie("dask", "start", *(f"{flag}={value}" for flag, value in given.items()), code=2)
    assert words in said.stderr
    assert not cluster.dir.exists()
