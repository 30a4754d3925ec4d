"""What one server can hold: many workers, tasks or resource requests, and a slow disk."""

from __future__ import annotations

import contextlib
import json
import os
import resource
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Callable, Iterator

from . import proc
from .cluster import Cluster, standing_cluster, wait_until
from .simulated import WORKER_CPUS, build_program, simulated_workers
from .table import AtLeast, Baseline, Row, TimesBaseline, Under, UnderBaseline
from .testbed import CORES, TIMEOUT, Testbed, Unavailable, check

#: Flags that make the simulated workers finish every task at once, and fail none.
INSTANT = ["--time", 0, "--fail-every", 0]
#: A cost counts as flat if ten times the tasks raise it by less than this factor.
FLAT = 1.25
SYNC_DELAY_MS = 20
WORKFLOW_STEPS = 10


def _follow(cluster: Cluster, count: int, *submission: object) -> list[float]:
    """Runs a job to its end, and returns the milliseconds that each `status` took meanwhile."""
    cluster.sortie("submit", *submission)
    deadline, delays = time.monotonic() + TIMEOUT, []
    while True:
        answer = cluster.sortie("status", "--json")
        delays.append(answer.seconds * 1000)
        job = json.loads(answer.stdout)["jobs"][-1]
        if job["ended"]:
            cluster.check_done(job["id"], count)
            return delays
        check(time.monotonic() < deadline, f"the job does not end: {job}")
        time.sleep(min(0.2, count / 1e6))


def _array(count: int, *command: object) -> list[object]:
    return ["--array", f"1-{count}", "--", *command]


def _dispatch(cluster: Cluster, workers: int, target: int) -> list[Row]:
    count, server = cluster.testbed.sizes.finished, cluster.server_pid()
    idle = Baseline(
        "idle", statistics.median(cluster.sortie("status").seconds * 1000 for _ in range(3))
    )
    before = proc.cpu_seconds(server)
    delays = _follow(cluster, count, *_array(count, "true"))
    rate = count / (proc.cpu_seconds(server) - before)
    work = f"{count:,} instant tasks, on {workers:,} simulated workers of {WORKER_CPUS} cores"
    status = "`status` meanwhile, start to exit"
    return [
        Row(
            f"{work}: for each CPU-second of the server",
            rate,
            "tasks",
            AtLeast(target),
            synced=True,
        ),
        Row(f"{status}: the median", statistics.median(delays), "ms", Under(100), True, idle),
        Row(f"{status}: the slowest", max(delays), "ms", Under(100), True, idle),
    ]


def few_workers(testbed: Testbed) -> list[Row]:
    workers = testbed.sizes.workers // 10
    with standing_cluster(testbed, cpus=0) as cluster, simulated_workers(
        cluster, workers, *INSTANT
    ):
        return _dispatch(cluster, workers, 150_000)


def many_workers(testbed: Testbed) -> list[Row]:
    workers, window = testbed.sizes.many_workers, testbed.sizes.idle_seconds
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < workers + 500:
        raise Unavailable(f"it needs a `ulimit -Hn` of {workers + 500:,}")
    with standing_cluster(testbed, cpus=0) as cluster:
        server = cluster.server_pid()
        empty = proc.resident_bytes(server)
        with simulated_workers(cluster, workers, *INSTANT):
            each, before = (proc.resident_bytes(server) - empty) / workers, proc.cpu_seconds(server)
            time.sleep(window)
            percent = 100 * (proc.cpu_seconds(server) - before) / window
            idle = f"{workers:,} idle workers: the server's"
            return [
                Row(f"{idle} memory for each", each / 1000, "kB", None, synced=True),
                Row(f"{idle} CPU", percent, "% of a core", None, synced=True),
                *_dispatch(cluster, workers, 50_000),
                *_one_by_one(cluster, workers),
                _restart(cluster, workers),
            ]


def _one_by_one(cluster: Cluster, workers: int) -> list[Row]:
    """Measures the costliest case, in which no message carries more than one task."""
    count, seconds, server = 5 * workers, workers / 5000, cluster.server_pid()
    before = proc.cpu_seconds(server)
    delays = _follow(cluster, count, "--cpus", WORKER_CPUS, *_array(count, "sleep", seconds))
    rate = count / (proc.cpu_seconds(server) - before)
    work = f"{count:,} tasks of about {seconds:g} s, one at a time on each worker"
    return [
        Row(f"{work}: for each CPU-second of the server", rate, "tasks", None, synced=True),
        Row("`status` meanwhile, start to exit: the slowest", max(delays), "ms", Under(100), True),
    ]


def _restart(cluster: Cluster, workers: int) -> Row:
    count = workers * WORKER_CPUS
    flags = ["--lost-retries", 0]  # a worker that is taken for dead then fails its tasks
    job = cluster.sortie("submit", *flags, *_array(count, "sleep", 3600)).stdout.strip()
    wait_until(
        lambda: cluster.ask("status", job)["counts"]["running"] == count, "not all tasks started"
    )
    known = {worker["id"]: "busy" for worker in cluster.ask("workers")}
    killed = cluster.server_pid()
    os.kill(killed, signal.SIGKILL)
    began = time.perf_counter()
    wait_until(lambda: not proc.alive(killed), "the server outlived SIGKILL")
    cluster.sortie("up")
    # The job has a reason for waiting until the last worker has reconnected.
    wait_until(
        lambda: not cluster.ask("status", job)["reason"], "the workers did not reconnect", pause=0.1
    )
    seconds = time.perf_counter() - began
    states = {worker["id"]: worker["state"] for worker in cluster.ask("workers")}
    check(states == known, "some workers were taken for dead")
    counts = cluster.ask("status", job)["counts"]
    check(counts["running"] == count, f"not all {count} tasks went on: {counts}")
    work = f"From `kill -9` until all {workers:,} are back with {count:,} running tasks, none lost"
    return Row(work, seconds, "s", Under(30), synced=True)


def simulator(testbed: Testbed) -> list[Row]:
    nodes, tasks = testbed.sizes.many_workers, testbed.sizes.array
    program = build_program(testbed, "simulate")
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    campaign = json.loads(testbed.run(program, "--nodes", nodes, "--tasks", tasks).stdout)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    check(campaign["Tasks"] == tasks, f"not {tasks} tasks: {campaign}")
    work = f"Simulated: {tasks:,} mixed tasks of 30 to 90 s on {nodes:,} nodes of 128 cores"
    return [
        Row(f"{work}: use while any is queued", 100 * campaign["Use"], "%", AtLeast(98), False),
        Row(
            "The same: CPU of the core and the simulator",
            1e6 * seconds / tasks,
            "µs a task",
            None,
            False,
        ),
    ]


def _steps(testbed: Testbed, steps: list[dict[str, object]]) -> list[object]:
    file = testbed.scratch / "workflow.yaml"
    named = {f"s{i}": {"run": "work", **step} for i, step in enumerate(steps)}
    file.write_text(json.dumps({"steps": named}))
    return ["--file", file]


def _workflow(testbed: Testbed, count: int) -> list[object]:
    steps: list[dict[str, object]] = [{"array": f"1-{count // WORKFLOW_STEPS}"}]
    for i in range(1, WORKFLOW_STEPS):
        steps.append({"after_each": [f"s{earlier}" for earlier in range(max(i - 2, 0), i)]})
    return _steps(testbed, steps)


def _classes(testbed: Testbed, count: int) -> list[object]:
    # Memory runs out before cores, which is the harder case for placement.
    classes = testbed.sizes.classes
    each = f"1-{count // classes}"
    return _steps(testbed, [{"array": each, "mem": f"{3000 + i}M"} for i in range(classes)])


def _costs(testbed: Testbed, count: int, submission: list[object]) -> tuple[float, float]:
    """Returns the server's microseconds and its peak growth in bytes, for each task."""
    with standing_cluster(testbed, cpus=0) as cluster, simulated_workers(
        cluster, testbed.sizes.workers // 10, *INSTANT
    ):
        server = cluster.server_pid()
        seconds, resident = proc.cpu_seconds(server), proc.resident_bytes(server)
        _follow(cluster, count, *submission)
        seconds = proc.cpu_seconds(server) - seconds
        return 1e6 * seconds / count, (proc.peak_resident_bytes(server) - resident) / count


def flat(testbed: Testbed) -> list[Row]:
    large = testbed.sizes.finished
    small, edges = large // 10, (2 * WORKFLOW_STEPS - 3) * large // WORKFLOW_STEPS
    shapes: dict[str, Callable[[Testbed, int], list[object]]] = {
        "an array": lambda _, count: _array(count, "true"),
        f"a workflow of {edges:,} edges": _workflow,
        f"{testbed.sizes.classes:,} resource classes": _classes,
    }
    rows = []
    for name, shape in shapes.items():
        few, many = (_costs(testbed, count, shape(testbed, count)) for count in (small, large))
        for i, (what, unit) in enumerate([("CPU", "µs"), ("peak growth", "bytes")]):
            work = f"{large:,} tasks in {name}: the server's {what} for each"
            baseline = Baseline(f"{small:,} tasks", few[i])
            rows.append(Row(work, many[i], unit, UnderBaseline(FLAT), True, baseline))
    return rows


@contextlib.contextmanager
def _with_syncs_delayed(testbed: Testbed) -> Iterator[Cluster]:
    """Starts a cluster with no worker. strace delays its server's syncs, and no other calls."""
    with tempfile.TemporaryDirectory(dir=testbed.scratch) as directory:
        cluster, log = Cluster(testbed, f"{directory}/cluster"), Path(directory, "syncs")
        tracer = ["strace", "--follow-forks", "--seccomp-bpf", "--output", str(log)]
        tracer += [
            "--trace=fsync,fdatasync",
            f"--inject=fsync,fdatasync:delay_exit={SYNC_DELAY_MS}ms",
        ]
        up = ["up", "--dir", cluster.dir, "--local-workers", "0", "--interface", "lo"]
        with subprocess.Popen(
            [*tracer, testbed.binary, *up],
            env=testbed.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            assert process.stdout
            try:
                greeting = process.stdout.readline()
                check(
                    Path(cluster.dir, "access.json").exists(), f"no server under strace: {greeting}"
                )
                yield cluster
            finally:
                cluster.sortie("down")
        check("(DELAYED)" in log.read_text(), "strace delayed no sync")


def _rates(cluster: Cluster) -> list[float]:
    """Returns the tasks a second of commands, of Python calls and of simulated workers."""
    testbed, sizes = cluster.testbed, cluster.testbed.sizes
    command = [str(testbed.binary), "worker", "--dir", cluster.dir, "--cpus", str(CORES)]
    with subprocess.Popen(command, env=testbed.environment, stderr=subprocess.DEVNULL) as worker:
        try:
            wait_until(lambda: bool(cluster.ask("workers")), "the worker did not join")
            commands = cluster.sortie("run", *_array(sizes.commands, "/bin/true")).seconds
            cluster.check_done(cluster.only_job(), sizes.commands)
            calls = testbed.run(
                sys.executable, "-m", "bench.caller", sizes.finished // 10, cluster.dir
            ).seconds
        finally:
            worker.terminate()
    wait_until(lambda: not cluster.ask("workers"), "the worker did not leave")
    with simulated_workers(cluster, sizes.workers // 10, *INSTANT):
        began = time.perf_counter()
        _follow(cluster, sizes.finished, *_array(sizes.finished, "true"))
        simulated = time.perf_counter() - began
    return [sizes.commands / commands, sizes.finished // 10 / calls, sizes.finished / simulated]


def slow_sync(testbed: Testbed) -> list[Row]:
    if not shutil.which("strace"):
        raise Unavailable("it needs strace")
    with _with_syncs_delayed(testbed) as slow:
        ours = _rates(slow)
    with standing_cluster(testbed, cpus=0) as fast:
        theirs = _rates(fast)
    sizes = testbed.sizes
    works = [
        f"{sizes.commands:,} runs of `/bin/true`",
        f"{sizes.finished // 10:,} empty calls by `submit`",
        f"{sizes.finished:,} tasks on {sizes.workers // 10:,} simulated workers",
    ]
    delayed, target = f"with {SYNC_DELAY_MS} ms added to each sync", TimesBaseline(0.5)
    return [
        Row(f"{work}, {delayed}", rate, "tasks/s", target, True, Baseline("no delay", usual))
        for work, rate, usual in zip(works, ours, theirs)
    ]
