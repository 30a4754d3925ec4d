"""What a script sees when the only worker that has a large value is killed, or is stopped."""

import os
import signal
from concurrent.futures import wait

import pytest

import sortie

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


def test_down_stores_the_values_that_a_script_may_still_ask_for(cluster):
    cluster("up", "--local-workers", 1)
    with sortie.Executor(dir=cluster.dir) as pool:
        value = pool.submit(os.urandom, SIZE)
        total = pool.submit(sum, value).result()
        assert not list(cluster.dir.glob("blobs/*/value-*"))
        cluster("down")
        cluster("up", "--local-workers", 1)
        assert sum(value.result()) == total
