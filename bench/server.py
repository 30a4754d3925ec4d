"""What a standing server costs: with a huge job, with a long history, and with nothing to do."""

from __future__ import annotations

import os
import signal
import sys
import time

from . import proc
from .cluster import Cluster, standing_cluster, wait_until
from .table import Baseline, Row, Under
from .testbed import CORES, Testbed, check

MB = 1_000_000


def large_array(testbed: Testbed) -> list[Row]:
    count = testbed.sizes.array
    with standing_cluster(testbed) as cluster:

        def submit(name: str, tasks: int) -> float:
            flags = ["--name", name, "--array", f"1-{tasks}"]
            return cluster.sortie("submit", *flags, "--", "sleep", 600).seconds

        def running() -> int:
            return sum(job["counts"]["running"] for job in cluster.ask("status")["jobs"])

        server = cluster.server_pid()
        before = proc.resident_bytes(server)
        ours, theirs = testbed.in_turns(lambda: submit("large", count), lambda: submit("small", 1))
        wait_until(lambda: running() == CORES, "the array's first tasks did not start")
        counts = cluster.ask("status", "large")["counts"]
        check(counts["waiting"] + counts["running"] == count, f"not {count} tasks: {counts}")
        added = proc.peak_resident_bytes(server) - before
    work = f"An array of {count:,} tasks"
    small = Baseline("an array of one", theirs * 1000)
    return [
        Row(f"{work}: `submit`, start to exit", ours * 1000, "ms", Under(1000), True, small),
        Row(f"{work}: the server's peak growth", added / MB, "MB", Under(50), synced=True),
    ]


def finished_tasks(testbed: Testbed) -> list[Row]:
    count = testbed.sizes.finished
    with standing_cluster(testbed) as full, standing_cluster(testbed) as empty:
        server = full.server_pid()
        before = proc.resident_bytes(server)
        testbed.run(sys.executable, "-m", "bench.caller", count, full.dir)
        job = full.only_job()
        full.check_done(job, count)
        each = (proc.resident_bytes(server) - before) / count
        ours, theirs = testbed.in_turns(lambda: restart(full), lambda: restart(empty))
        full.check_done(job, count)
    memory = f"{count:,} finished calls: growth of the server's resident memory, for each"
    again = f"{count:,} finished calls: `up` after `kill -9`, until `status` has answered"
    return [
        Row(memory, each, "bytes", Under(200), synced=True),
        Row(again, ours, "s", Under(2), synced=True, baseline=Baseline("no tasks", theirs)),
    ]


def restart(cluster: Cluster) -> float:
    killed = cluster.server_pid()
    os.kill(killed, signal.SIGKILL)
    wait_until(lambda: not proc.alive(killed), "the server outlived SIGKILL")
    began = time.perf_counter()
    cluster.sortie("up")
    restarted = cluster.server_pid()
    seconds = time.perf_counter() - began
    check(restarted != killed and proc.alive(restarted), "no new server answered")
    return seconds


def idle(testbed: Testbed) -> list[Row]:
    with standing_cluster(testbed) as cluster:
        return _watch_idle(cluster, "")


def idle_on_256_cores(testbed: Testbed) -> list[Row]:
    with standing_cluster(testbed, cpus=256, env={"GOMAXPROCS": "256"}) as cluster:
        sizes = [worker["cpus"] for worker in cluster.ask("workers")]
        check(sizes == [256], f"there should be one worker of 256 cores: {sizes}")
        return _watch_idle(
            cluster, ", 256 cores claimed by `GOMAXPROCS=256` and `--local-cpus 256`"
        )


def _watch_idle(cluster: Cluster, how: str) -> list[Row]:
    # Go never ends a thread, so a server that has done no work would show too few threads.
    tasks, window = cluster.testbed.sizes.commands, cluster.testbed.sizes.idle_seconds
    cluster.sortie("run", "--array", f"1-{tasks}", "--", "/bin/true")
    cluster.check_done(cluster.only_job(), tasks)
    server = cluster.server_pid()
    before = proc.cpu_seconds(server)
    time.sleep(window)
    percent = 100 * (proc.cpu_seconds(server) - before) / window
    resident, threads = proc.resident_bytes(server), proc.threads(server)
    check(cluster.server_pid() == server, "the server did not stay up")
    work = f"A server idle for {window:g} s after {tasks:,} commands{how}"
    return [
        Row(f"{work}: resident memory", resident / MB, "MB", Under(30), synced=True),
        Row(f"{work}: CPU", percent, "% of a core", Under(0.5), synced=True),
        Row(f"{work}: threads", threads, "threads", Under(20), synced=True),
    ]
