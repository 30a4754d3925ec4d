"""Actors that save their state. tests/examples/test_surrogate.py takes one over a real walltime."""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import sortie
from harness import wait_until


class Plain:
    def __init__(self, *_):
        self.seen = []

    def add(self, entry, other=None):
        self.seen.append(entry)
        if other:
            other.add(entry)
        return len(self.seen)

    def entries(self):
        return self.seen

    def run(self, function, *args):
        return function(*args)


class Saving(Plain):
    def __init__(self, ballast=()):
        super().__init__()
        self.ballast = ballast

    def save_state(self):
        return self.seen, np.ones(300_000)

    def restore_state(self, state):
        self.seen, ones = state
        assert ones.sum() == 300_000

    def weigh(self):
        return sum(self.ballast)


def attempt():
    return int(os.environ["SORTIE_ATTEMPT"])


def checkpoint():
    """Gives the calling process the signal that its worker would send before the walltime."""
    os.kill(os.getpid(), signal.SIGUSR1)


def test_state_and_unanswered_calls_carry_over_each_move_exactly_once():
    def feed(log):
        for number in range(200):
            log.add(("task", number))
            if number == 100:
                log.run(checkpoint)

    with sortie.Executor(local_cpus=3) as pool:
        # Its constructor needs this large value at each start, although the script has dropped it.
        last = pool.actor(Saving, pool.submit(np.ones, 100_000))
        first = pool.actor(Saving, pool.put(np.ones(50_000)))
        task, counts = pool.submit(feed, last), []
        for number in range(300):
            counts.append(first.add(("script", number), last))
            if number % 100 == 50:
                first.run(checkpoint)
                last.run(checkpoint)
        task.result()
        assert [each.result() for each in counts] == list(range(1, 301))
        wait_until(lambda: len(last.entries().result()) >= 500)
        entries = last.entries().result()
        for name, count in (("script", 300), ("task", 200)):
            assert [number for who, number in entries if who == name] == list(range(count))
        assert (first.run(attempt).result(), last.run(attempt).result()) == (4, 5)
        assert (first.weigh().result(), last.weigh().result()) == (50_000, 100_000)

        # A crash after a move must not bring back the state that was saved for the move.
        with pytest.raises(sortie.ActorError, match="exited with code 3"):
            last.run(os._exit, 3).result()


def test_an_actor_that_must_save_still_answers_an_actor_that_must_save_too():
    def in_the_middle(other):
        checkpoint()
        other.run(checkpoint).result()
        return other.run(attempt).result()

    with sortie.Executor(local_cpus=2) as pool:
        first, last = (pool.options(time="1h").actor(Saving) for _ in range(2))
        assert first.run(in_the_middle, last).result() == 1
        assert (first.run(attempt).result(), last.run(attempt).result()) == (2, 2)


def test_calls_that_wait_for_futures_and_done_callbacks_survive_a_move(gate, tmp_path):
    class Mover(Saving):
        def __init__(self):
            super().__init__()
            self.file = open(tmp_path / "log", "a")  # noqa: SIM115

        async def restore_state(self, state):
            super().restore_state(state)

        def chain(self, slow, store):
            store.add(slow.run(abs, slow.run(gate.hold, -7)))
            self.file.write("written before the move")
            checkpoint()

        def expect(self, slow):
            def note(future):
                self.seen.append(future.result())

            checkpoint()
            slow.run(lambda: time.sleep(0.5) or "called back").add_done_callback(note)

    with sortie.Executor(local_cpus=3) as pool:
        mover, slow, store = map(pool.actor, (Mover, Plain, Plain))
        mover.chain(slow, store)
        assert mover.run(attempt).result(60) == 2
        assert (tmp_path / "log").read_text() == "written before the move"
        gate.open()
        assert wait_until(lambda: store.entries().result()) == [7]
        mover.expect(slow)
        assert (mover.entries().result(), mover.run(attempt).result()) == (["called back"], 3)


def test_the_end_waits_for_a_lone_actor_that_has_saved_a_failure_and_a_lost_callback():
    class Slow(Saving):
        def restore_state(self, state):
            time.sleep(0.5)

        def expect(self, me):
            os.environ["SORTIE_DEADLINE"] = "0"  # so no time is left to wait for the callback
            me.entries().add_done_callback(print)
            checkpoint()

    raises = pytest.raises(sortie.ActorError, match=r"done callback of Slow\.entries")
    with raises, sortie.Executor(local_cpus=2) as pool:
        lone = pool.actor(Slow)
        lone.expect(lone).result()


def test_only_a_task_that_continues_from_a_checkpoint_may_go_on_calling():
    def work(log):
        log.add(attempt())
        if attempt() == 1:
            sys.exit()

    with sortie.Executor(local_cpus=2) as pool:
        log, retried = pool.actor(Plain), pool.options(retries=1)
        retried.options(checkpoint="USR1@1m").submit(work, log).result()
        assert "count twice" in str(retried.submit(work, log).exception())
        assert log.entries().result() == [1, 2, 1]


def test_down_carries_over_only_the_actors_that_lose_nothing(cluster):
    class Slow(Plain):
        def __init__(self):
            super().__init__()
            Path("constructing").touch()
            while attempt() == 1:
                time.sleep(0.05)

    class Failing(Saving):
        def save_state(self):
            raise OSError("no space")

    up = "up", "--local-workers", 1, "--local-cpus", 4
    cluster(*up)
    with sortie.Executor(dir=cluster.dir, name="actors") as pool:
        saving, plain, failing, slow = map(pool.actor, (Saving, Plain, Failing, Slow))
        assert [each.add("before").result() for each in (saving, plain, failing)] == [1, 1, 1]
        early = slow.add("before")
        wait_until(Path("constructing").exists)
        cluster("down")
        between = saving.add("between")
        cluster(*up)
        assert (between.result(), early.result()) == (2, 1)
        with pytest.raises(sortie.ActorError, match=r"cluster was stopped.*save_state"):
            plain.add("after").result()
        with pytest.raises(sortie.ActorError, match="no space"):
            failing.add("after").result()
