"""Nothing acknowledged is lost while writes, syncs and renames fail at random.

The seed fixes what each user does and the run of faults, but not how they interleave.
TESTS_DISK_SEEDS=2,3,4 tries others.
"""

import collections
import contextlib
import itertools
import json
import os
import random
import threading
import time
import zlib
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import dataclass
from operator import ge
from pathlib import Path

import pytest
from disks import ask, assert_same, seq, storage_state

import sortie
from harness import alive, lines, wait_until

SEEDS = [int(seed) for seed in os.environ.get("TESTS_DISK_SEEDS", "1").split(",")]
#: The campaign goes on until it has had at least so many of each.
RESTARTS, FAILURES, JOBS, CALLS = 5, 40, 30, 20
#: The longest time between two kills of the server. This paces the faults, and is no deadline.
LONGEST_UPTIME = 5
TASKS = 3


@dataclass
class Job:
    """A job of commands whose submission was acknowledged, and what else its user was told."""

    name: str
    last: int
    logs: str | None = None
    tasks: list | None = None
    #: None if that was never asked for, and otherwise whether it was acknowledged.
    canceled: bool | None = None
    forgotten: bool | None = None

    def expected_logs(self):
        """Each attempt prints a number of its own, and notes it where no fault can reach."""
        notes = [lines(Path(f"{self.name}-{index}")) for index in range(1, TASKS + 1)]
        assert [len(note) for note in notes] == [1] * TASKS, f"{self.name} must run once: {notes}"
        return "".join(f"{note[0]}\n{seq(n, self.last)}" for n, note in enumerate(notes, 1))

    def check(self, cluster, listed):
        if self.forgotten:
            assert self.name not in listed
        elif self.forgotten is False and self.name not in listed:
            return
        elif self.canceled is not None:
            assert self.name in listed
            if self.canceled:
                cluster.await_count(self.name, "canceled", TASKS)
        else:
            cluster("wait", self.name)
            logs = cluster("logs", self.name).stdout
            assert_same(logs, self.expected_logs())
            assert_same(logs, logs if self.logs is None else self.logs)
            assert self.tasks in (None, outcomes(ask(cluster, "tasks", self.name)))


def outcomes(tasks):
    return [(task["state"], task["attempts"], task["started"], task["ended"]) for task in tasks]


class CommandUser:
    """Submits, reads, cancels and forgets. A command that fails has promised nothing."""

    def __init__(self, cluster, name, dice):
        self.cluster, self.dice, self.jobs = cluster, dice, []
        self.names = (f"{name}{number}" for number in itertools.count())

    def succeeds(self, *args):
        return self.cluster(*args, code=None).returncode == 0

    def submit(self, last, *flags):
        name = next(self.names)
        text = f"echo $RANDOM$$ | tee -a {name}-{{index}}; seq {{index}} {last}"
        flags = ["--name", name, "--array", f"1-{TASKS}", *flags]
        if self.succeeds("submit", *flags, "--shell", text):
            self.jobs.append(Job(name, last))
            return self.jobs[-1]
        return None

    def act(self):
        action = self.dice.choice(["leave", "read", "read", "cancel", "forget"])
        last = self.dice.choice([5, 5, 3_000, 100_000])
        # No worker has that many cores, so the job can end only by its cancel.
        job = self.submit(last, *(["--cpus", 99] if action == "cancel" else []))
        if not job or action == "leave":
            return
        if action == "cancel":
            job.canceled = self.succeeds("cancel", job.name)
        elif self.succeeds("wait", job.name):
            self.read(job)
            if action == "forget":
                job.forgotten = self.succeeds("forget", job.name)

    def read(self, job):
        logs = self.cluster("logs", job.name, code=None)
        if logs.returncode == 0:
            job.logs = logs.stdout
            assert_same(job.logs, job.expected_logs())
        tasks = self.cluster("tasks", job.name, "--json", code=None)
        if tasks.returncode == 0:
            job.tasks = outcomes(json.loads(tasks.stdout))

    def check(self, listed):
        for job in self.jobs:
            job.check(self.cluster, listed)


class PythonUser:
    """Makes calls whose arguments and results are tiny, small or large."""

    SIZES = (10, 20_000, 300_000)

    def __init__(self, cluster, dice):
        self.cluster, self.dice, self.shown = cluster, dice, []
        self.pool = sortie.Executor(name="calls", dir=cluster.dir)

    def act(self):
        def call(argument, size):
            checksum = zlib.crc32(argument)
            return checksum, random.Random(checksum).randbytes(size), os.urandom(8)

        batch = [
            (self.dice.randbytes(self.dice.choice(self.SIZES)), self.dice.choice(self.SIZES))
            for _ in range(4)
        ]
        futures = [self.pool.submit(call, *arguments) for arguments in batch]
        for future, arguments in zip(futures, batch):
            self.shown.append(future.result(90))
            assert self.shown[-1][0] == zlib.crc32(arguments[0])
            assert_same(self.shown[-1][1], call(*arguments)[1])
        time.sleep(0.1)  # or its calls would take nearly all of the faults

    def close(self):
        self.pool.detach()

    def check(self):
        futures = sortie.collect("calls", self.cluster.dir)
        assert len(futures) == len(self.shown)
        assert [n for n, future in enumerate(futures) if future.result(60) != self.shown[n]] == []


def restart(cluster, disk, host_crashes):
    assert alive(cluster.server_pid()), (cluster.dir / "server.log").read_text()[-2000:]
    cluster.kill_server()
    if host_crashes:
        for folder in "journal", "output":
            disk.lose_unsynced(cluster.dir / folder)
    wait_until(lambda: cluster("up", code=None).returncode == 0)


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_acknowledged_is_lost_while_the_disk_fails(faulty_disk, on_faulty_disk, seed):
    cluster, dice, over = on_faulty_disk, random.Random(seed), threading.Event()
    cluster("up", "--local-cpus", 4)
    users = [CommandUser(cluster, name, random.Random(dice.random())) for name in "abc"]
    caller = PythonUser(cluster, random.Random(dice.random()))

    def keep_acting(user):
        while not over.is_set():
            user.act()

    def has_had_enough(restarts):
        failures, jobs = sum(faulty_disk.failures().values()), sum(len(user.jobs) for user in users)
        had = restarts, failures, jobs, len(caller.shown)
        return all(map(ge, had, (RESTARTS, FAILURES, JOBS, CALLS)))

    faulty_disk.fail_at_random(seed, failures=0.03, delays=0.05, longest_delay=0.1)
    with contextlib.closing(caller), ThreadPoolExecutor(len(users) + 1) as threads:
        acting = [threads.submit(keep_acting, user) for user in (*users, caller)]
        try:
            for restarts in itertools.count():
                failed, _ = wait(acting, dice.uniform(1, LONGEST_UPTIME), FIRST_COMPLETED)
                if failed or has_had_enough(restarts):
                    break
                restart(cluster, faulty_disk, host_crashes=restarts % 2)
        finally:
            over.set()
            faulty_disk.heal()
    for future in acting:
        future.result()

    restart(cluster, faulty_disk, host_crashes=True)
    listed = collections.Counter(job["name"] for job in cluster.json("status")["jobs"])
    assert set(listed.values()) == {1}
    for user in users:
        user.check(listed)
    caller.check()


@pytest.mark.parametrize("what", ["argument", "result"])
def test_a_large_value_is_right_though_its_sync_fails(faulty_disk, on_faulty_disk, what):
    """A value may be linked into the directory, and then the failed sync damages its only file."""

    def make():
        Path("started").touch()
        while not os.path.exists("gate"):
            time.sleep(0.02)
        return random.Random(1).randbytes(1_000_000)

    cluster, value = on_faulty_disk, random.Random(1).randbytes(1_000_000)
    (scratch := faulty_disk.path / "tmp").mkdir()
    cluster("up", "--local-cpus", 2, env={**os.environ, "TMPDIR": str(scratch)})
    pool = sortie.Executor(dir=cluster.dir)
    try:
        future = pool.options(lost_retries=0).submit(make)  # so its result is stored first
        wait_until(lambda: Path("started").exists() and cluster.counts(pool.job_id)["running"])
        faulty_disk.fail_at_random(1, failures=1, delays=0, operations=["sync"], errors=["EIO"])
        if what == "argument":
            future = pool.submit(bytes, value)
        else:
            Path("gate").touch()
        wait_until(lambda: storage_state(cluster))
        faulty_disk.heal()
        assert_same(future.result(60), value)
    finally:
        faulty_disk.heal()
        pool.kill()
