"""A task that catches SIGTERM and stops early is not done."""

import signal
import time
from pathlib import Path

import pytest
from pools import site

import sortie


def test_a_task_that_exits_with_0_at_the_end_of_its_block_runs_again(cluster):
    # A scheduler signals every process, and the worker waits for its own the longer a task has run.
    stop = "trap 'echo half > out; kill $PPID; exit 0' TERM; sleep 3; kill $$"
    text = f"if [ $SORTIE_ATTEMPT = 1 ]; then {stop}; fi; echo whole > out"
    cluster("run", "--site", site(p={}), "--shell", text)
    assert Path("out").read_text() == "whole\n"


def test_a_call_that_returns_early_at_its_time_limit_fails():
    def train():
        stopped = []
        signal.signal(signal.SIGTERM, lambda *_: stopped.append(True))
        while not stopped:
            time.sleep(0.01)
        return "half"

    with sortie.Executor() as pool:
        with pytest.raises(sortie.TaskError, match="time limit"):
            pool.options(time=1).submit(train).result()
        assert pool.submit(abs, -1).result() == 1
