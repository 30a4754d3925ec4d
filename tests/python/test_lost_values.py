"""What a script sees when the only worker that has a large value is killed, or is stopped."""

import os
import signal
import subprocess
import tempfile
import time
from concurrent.futures import wait
from pathlib import Path

import numpy
import pytest

import sortie
from harness import wait_until

SIZE = 1 << 20


def replace_worker(cluster, worker):
    os.kill(worker["pid"], signal.SIGKILL)
    return cluster.add_worker("--cpus", 1)[1]


def test_a_lost_value_is_made_again_unless_it_was_used_and_would_differ(cluster):
    cluster("up", "--local-workers", 0)
    _, worker = cluster.add_worker("--cpus", 1)
    with sortie.Executor(dir=cluster.dir) as pool:
        steady = pool.submit(bytes.upper, pool.submit(bytes.__mul__, b"a", SIZE))
        unused, used = (pool.submit(os.urandom, SIZE) for _ in range(2))
        assert pool.submit(lambda a, b: len(a + b), steady, used).result() == 2 * SIZE
        wait([unused])
        assert not list(cluster.dir.glob("blobs/*/value-*"))

        replace_worker(cluster, worker)
        assert pool.submit(bytes.count, steady, b"A").result() == SIZE
        assert pool.submit(sum, unused).result() == sum(unused.result())
        for future in (pool.submit(len, used), used):
            with pytest.raises(sortie.TaskError, match="did not give the same value"):
                future.result()


def test_a_lost_value_is_replaced_only_if_its_files_are_as_they_were(cluster, tmp_path, capfd):
    params, gone, written = (tmp_path / name for name in ("params", "gone", "written"))

    def by_chance(output):
        output.write_bytes(os.urandom(SIZE))
        with tempfile.TemporaryFile(), tempfile.NamedTemporaryFile():
            return output.read_bytes() + Path("/etc/passwd").read_bytes()

    def if_present():
        try:
            return gone.read_bytes() * SIZE
        except FileNotFoundError:
            return bytes(SIZE)

    cluster("up", "--local-workers", 0)
    _, worker = cluster.add_worker("--cpus", 1)
    params.write_text("a")
    gone.write_text("a")
    with sortie.Executor(dir=cluster.dir) as pool:
        refused = {
            f"reads {params}": pool.submit(lambda: params.read_bytes() * SIZE),
            f"reads {gone}": pool.submit(if_present),
            f"is given {params}": pool.submit(lambda p: bytes(SIZE + os.stat(p).st_size), params),
            "starts another process": pool.submit(
                lambda: subprocess.check_output(["cat", params]) * SIZE
            ),
        }
        same = pool.submit(lambda: params.read_bytes()[:1] * SIZE)
        declared = pool.options(reads=params).submit(lambda: params.read_bytes() * SIZE)
        random = pool.submit(by_chance, written)
        wait([*refused.values(), same, declared, random])
        params.write_text("ab")
        gone.unlink()

        replace_worker(cluster, worker)
        for cause, future in refused.items():
            with pytest.raises(sortie.TaskError, match=cause):
                future.result()
        assert same.result() == declared.result() == b"a" * SIZE
    assert random.result().startswith(written.read_bytes())
    assert capfd.readouterr().err.count("gave a different value, which has taken its place") == 1


def test_a_chain_that_begins_with_a_freshly_written_file_is_made_again(cluster, tmp_path):
    level, reached, gate = (tmp_path / name for name in ("level", "reached", "gate"))

    def load():
        return numpy.full(SIZE, float(level.read_text()))

    def total(array):
        reached.touch()
        while not gate.exists():
            time.sleep(0.02)
        return array.sum()

    cluster("up", "--local-workers", 0)
    level.write_text("2")
    with sortie.Executor(dir=cluster.dir) as pool:
        future = pool.submit(total, pool.submit(numpy.negative, pool.submit(load)))
        _, worker = cluster.add_worker("--cpus", 1)
        wait_until(reached.exists)
        replace_worker(cluster, worker)
        gate.touch()
        assert future.result() == -2 * SIZE


def test_down_stores_the_values_that_a_script_may_still_ask_for(cluster):
    cluster("up", "--local-workers", 1)
    with sortie.Executor(dir=cluster.dir) as pool:
        value = pool.submit(os.urandom, SIZE)
        total = pool.submit(sum, value).result()
        assert not list(cluster.dir.glob("blobs/*/value-*"))
        cluster("down")
        cluster("up", "--local-workers", 1)
        assert sum(value.result()) == total
