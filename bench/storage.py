"""What the cluster's directory costs: with a long queue of arguments, and on a slow disk."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

from tests.lab.faulty_disk import FaultyDisk, missing

from . import proc
from .cluster import standing_cluster
from .server import MB, restart
from .table import AtLeast, Baseline, Row, Under
from .testbed import Testbed, Unavailable, check

ARGUMENT_BYTES = 30_000
OPERATION_DELAY_MS = 50
#: The tasks only sleep, so the cluster may claim more cores than the machine has.
CLAIMED_CORES = 16


def queued_arguments(testbed: Testbed) -> list[Row]:
    peak, seconds = _queue(testbed, ARGUMENT_BYTES)
    usual_peak, usual_seconds = _queue(testbed, 0)
    work = f"{testbed.sizes.queued:,} queued calls of {ARGUMENT_BYTES // 1000} KB"
    memory = f"{work}: the server's peak memory, before or after a restart"
    again = f"{work}: `up` after `kill -9`, until `status` has answered"
    return [
        Row(memory, peak / MB, "MB", Under(150), True, Baseline("of 0 KB", usual_peak / MB)),
        Row(again, seconds, "s", Under(5), True, Baseline("of 0 KB", usual_seconds)),
    ]


def _queue(testbed: Testbed, size: int) -> tuple[int, float]:
    """Returns the server's peak memory, and the seconds that its restart takes."""
    count = testbed.sizes.queued
    with standing_cluster(testbed, cpus=0) as cluster:
        testbed.run(sys.executable, "-m", "bench.submitter", count, size, cluster.dir)
        peak = proc.peak_resident_bytes(cluster.server_pid())
        seconds = restart(cluster)
        counts = cluster.ask("status", cluster.only_job())["counts"]
        check(counts["waiting"] == count, f"{count} calls should wait: {counts}")
        return max(peak, proc.peak_resident_bytes(cluster.server_pid())), seconds


def slow_disk(testbed: Testbed) -> list[Row]:
    if reason := missing():
        raise Unavailable(reason)
    ours, theirs = testbed.in_turns(
        lambda: _busy_percent(testbed, OPERATION_DELAY_MS / 1000), lambda: _busy_percent(testbed, 0)
    )
    work = (
        f"{CLAIMED_CORES * testbed.sizes.busy_seconds:,} one-second commands that print, with "
        f"{OPERATION_DELAY_MS} ms added to each file operation: "
        f"the share of {CLAIMED_CORES} cores in use"
    )
    return [Row(work, ours, "%", AtLeast(90), True, Baseline("no delay", theirs))]


def _busy_percent(testbed: Testbed, delay: float) -> float:
    """Returns the share of the cores in use, by the start and end times that the tasks print."""
    count = CLAIMED_CORES * testbed.sizes.busy_seconds
    task = "date +%s.%N; sleep 1; date +%s.%N"
    with FaultyDisk(Path(tempfile.mkdtemp(dir=testbed.scratch))) as disk, standing_cluster(
        testbed, cpus=CLAIMED_CORES, within=disk.path
    ) as cluster:
        disk.delay(delay)
        job = cluster.sortie("submit", "--array", f"1-{count}", "--shell", task).stdout.strip()
        cluster.sortie("wait", job)
        disk.heal()
        times = [float(word) for word in cluster.sortie("logs", job).stdout.split()]
    check(len(times) == 2 * count, f"{count} tasks printed {len(times)} times, and not two each")
    busy = sum(times[1::2]) - sum(times[::2])
    return 100 * busy / (CLAIMED_CORES * (max(times) - min(times)))
