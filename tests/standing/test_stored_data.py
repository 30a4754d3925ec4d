"""Arguments and output take room only while something can use them, and none in the journal."""

import os
import zlib
from pathlib import Path

import pytest
from disks import MB, assert_same, seq

import sortie
from harness import gated, lines, wait_until


def arguments(count):
    """Each is too small for a file of its own."""
    return [os.urandom(30_000) for _ in range(count)]


def journal_bytes(cluster):
    return sum(path.stat().st_size for path in (cluster.dir / "journal").glob("*.log"))


def results(cluster, name):
    return [future.result(60) for future in sortie.collect(name, cluster.dir)]


def test_arguments_stay_out_of_the_journal_and_are_right_after_restarts(cluster):
    cluster("up", "--local-workers", 0)
    values = arguments(500)
    with sortie.Executor(name="queued", dir=cluster.dir) as pool:
        for value in values:
            pool.submit(zlib.crc32, value)
        pool.detach()
    cluster.kill_server()
    assert journal_bytes(cluster) < 3 * MB  # for 15 MB of arguments
    cluster("up")
    cluster("down")
    assert journal_bytes(cluster) < 3 * MB
    cluster("up", "--local-cpus", 2)
    assert results(cluster, "queued") == list(map(zlib.crc32, values))


def test_the_arguments_of_a_killed_executor_with_no_name_are_dropped(on_small_disk, small_disk):
    cluster = on_small_disk
    cluster("up", "--local-workers", 0)
    before = small_disk.used()
    pool = sortie.Executor(dir=cluster.dir)
    try:
        for value in arguments(1000):
            pool.submit(len, value)
        cluster.await_count(pool.job_id, "waiting", 1000)
        wait_until(lambda: small_disk.used() > before + 25 * MB)
    finally:
        pool.kill()
    wait_until(lambda: small_disk.used() < before + 4 * MB)
    assert cluster.counts(pool.job_id)["canceled"] == 1000


@pytest.mark.parametrize("ending", ["failed", "canceled"])
def test_a_named_executor_keeps_its_arguments_for_a_retry(cluster, ending):
    def check(value):
        Path("input").stat()
        return zlib.crc32(value)

    cluster("up", "--local-workers", int(ending == "failed"))
    values = arguments(200)
    with sortie.Executor(name="again", dir=cluster.dir) as pool:
        for value in values:
            pool.submit(check, value)
        pool.detach()
    if ending == "canceled":
        cluster("cancel", "again")
    cluster.await_count("again", ending, len(values))
    cluster("down")
    cluster("up", "--local-cpus", 2)
    # Forgetting a job makes the server look for files that nothing needs.
    other = cluster.submit("--", "seq", 1_000_000)
    cluster("wait", other)
    cluster("forget", other)

    Path("input").touch()
    cluster("retry", "again", f"0-{len(values) - 1}")
    assert results(cluster, "again") == list(map(zlib.crc32, values))


def test_forget_frees_space_beside_an_older_job_that_still_runs(on_small_disk, small_disk):
    cluster = on_small_disk
    cluster("up", "--local-cpus", 3)
    ticking = "until [ -e gate ]; do echo tick | tee -a ticks; sleep 0.1; done"
    cluster.submit("--name", "old", *gated(before=f"seq 5000; {ticking}", after="echo end"))
    before = small_disk.used()
    for _ in range(3):  # together they print more than the disk holds
        job = cluster.submit("--array", "1-2", "--", "seq", 2_000_000)
        cluster("wait", job)
        assert small_disk.used() > before + 25 * MB
        cluster("forget", job)
        wait_until(lambda: small_disk.used() < before + 6 * MB)

    Path("gate").touch()
    cluster("wait", "old")
    cluster.kill_server()
    cluster("up")
    ticks = "tick\n" * len(lines(Path("ticks")))
    assert_same(cluster("logs", "old").stdout, f"{seq(1, 5000)}{ticks}end\n")
