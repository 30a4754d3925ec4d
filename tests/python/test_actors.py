"""Actors on one machine. test_actor_state.py has those that outlive their process."""

import asyncio
import atexit
import concurrent.futures
import gzip
import itertools
import logging
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import sortie
from harness import alive, wait_until
from sortie._node.actors import caller, connection


class Log:
    idempotent_methods = ("entries", "pid")

    def __init__(self, *first):
        self.seen = list(first)

    def add(self, entry):
        self.seen.append(entry)
        return len(self.seen)

    def entries(self):
        return self.seen

    def pid(self):
        return os.getpid()

    def run(self, function, *args, **kwargs):
        return function(*args, **kwargs)

    def forward(self, other, entry):
        other.add(entry)

    async def later(self, value):
        await asyncio.sleep(0)
        return value

    def __call__(self, value):
        return -value


@pytest.fixture(scope="module")
def shared():
    with sortie.Executor(local_cpus=6, local_gpus=1) as executor:
        yield executor


@pytest.fixture
def actor(shared):
    """Makes actors in an executor that the tests share, and stops them afterwards."""
    made = []

    def make(*args, cls=Log, **options):
        made.append(shared.options(**options).actor(cls, *args))
        return made[-1]

    yield make
    for each in made:
        sortie.stop(each, force=True)


def feed(log, name, count):
    for number in range(count):
        log.add((name, number))


def test_the_calls_of_each_caller_run_once_and_in_order(shared, actor):
    log = actor()
    tasks = [shared.submit(feed, log, name, 300) for name in "ab"]
    feed(log, "script", 300)
    for task in tasks:
        task.result()  # a task's end waits for its calls, although it kept no future
    entries = log.entries().result()
    for name in ("a", "b", "script"):
        assert [number for who, number in entries if who == name] == list(range(300))


def test_a_handle_has_the_public_methods_and_travels_anywhere(shared, actor):
    log, other = actor("first"), actor()
    assert (log(3).result(), log.later(4).result()) == (-3, 4)
    assert asyncio.run(asyncio.wait_for(log.add(1), 60)) == 2
    with pytest.raises(AttributeError, match="has no method 'seen'"):
        _ = log.seen
    assert shared.submit(lambda: log).result() == log != other
    assert shared.submit(log.add, 2).result() == 3  # a returned future counts as its value
    assert list(shared.map(lambda each, x: each(x).result(), [log, other], [1, 2])) == [-1, -2]
    assert list(shared.map(Log.__call__, itertools.repeat(log), range(50)))[-1] == -49
    assert other.run(lambda: log.entries().result()).result() == ["first", 1, 2]

    def nested(handle):
        with sortie.Executor() as inner:
            own = inner.actor(Log)
            inner.submit(feed, handle, "nested", 1).result()
            return own.add(0).result(), handle.entries().result()[-1]

    assert shared.submit(nested, log).result() == (1, ("nested", 0))


def test_a_forked_child_and_mpi_ranks_are_callers_of_their_own(shared, actor):
    log = actor()
    log.add("parent").result()
    child = multiprocessing.get_context("fork").Process(target=feed, args=(log, "child", 50))
    child.start()
    child.join()
    shared.options(ranks=2).submit(lambda: feed(log, os.environ["SORTIE_RANK"], 5)).result()
    assert child.exitcode == 0 and log.add("parent").result() == 62


def test_a_method_reads_a_stream_and_a_stream_calls_a_method(shared, actor):
    log = actor()
    assert log.run(sum, shared.stream(range, 300)).result() == sum(range(300))
    assert list(shared.stream(lambda: (log.add(n).result() for n in range(3)))) == [1, 2, 3]


def test_errors_prints_and_logs_come_back_and_the_actor_goes_on(actor, caplog):
    log = actor()
    error = log.run(int, "ten").exception()
    assert type(error) is ValueError and "in run" in str(error.__cause__)
    assert "cannot pickle" in str(log.run(lambda: (x for x in ())).exception())
    assert type(log.run(exec, "raise SystemExit(3)").exception()) is SystemExit
    with pytest.raises(TypeError, match="generator"):
        log.add(x for x in ())
    waits_for_itself = log.run(lambda: log.pid().result())
    assert "cannot wait for a call to itself" in str(waits_for_itself.exception())

    printing, quiet = log.run(print, "hello"), log.add(1)
    assert quiet.result() == 1 and (printing.stdout, quiet.stdout) == ("hello\n", "")
    log.run(logging.warning, "from the actor")
    wait_until(lambda: "from the actor" in caplog.text)


def test_arguments_and_values_are_copies_from_the_moment_of_the_call(actor, gate):
    log, array = actor(), np.zeros(500_000)
    log.run(gate.hold)
    log.add(array)
    before = log.entries()
    array += 1
    log.add(array)
    gate.open()
    assert [each.sum() for each in before.result()] == [0]
    returned = log.entries().result()
    returned[1] += 1
    assert [each.sum() for each in returned] == [0, 1_000_000]


def test_futures_go_both_ways_and_nothing_waits_for_them_in_the_script(shared, actor, gate):
    log = actor()
    held = shared.submit(gate.hold, np.ones(100_000))
    first = log.run(np.sum, held)
    second = log.add({"total": first})
    third = shared.submit(lambda count, total: count + total, second, total=first)
    fourth = shared.submit(int, third)
    canceled = shared.submit(int, third)
    after_canceled = shared.submit(int, canceled)
    last = log.add(fourth)
    assert canceled.cancel() and not first.done()
    gate.open()
    assert last.result() == 2 and log.entries().result() == [{"total": 100_000}, 100_001]
    assert type(after_canceled.exception()) is sortie.DependencyError
    assert actor(log.run(abs, shared.submit(int, "-7"))).entries().result() == [7]


def test_a_failed_future_fails_the_call_that_takes_it(shared, actor, gate):
    log = actor()
    log.run(gate.hold)
    call = shared.submit(abs, log.run(int, "ten"))
    method, following = log.add(shared.submit(int, "nine")), log.add("next")
    gate.open()
    for future, text in ((call, "ten"), (method, "nine")):
        error = future.exception()
        assert type(error) is sortie.DependencyError and text in str(error.__cause__)
    assert following.result() == 1


def test_a_broken_connection_neither_loses_nor_repeats_a_call(actor):
    log = actor()
    link = caller.caller_of(log._target.token).connection_to(log._target)
    futures = []
    for round in range(8):
        futures += [log.add(np.full(n % 3 * 20_000, len(futures) + n)) for n in range(40)]
        futures[-30].result()
        link._sender.channel.close()
        log.pid().result()
        assert link._connections == round + 2
    assert [each.result() for each in futures] == list(range(1, 321))


def test_a_caller_waits_when_too_many_of_its_calls_are_unanswered(actor, gate, monkeypatch):
    monkeypatch.setattr(connection, "MOST_CALLS", 5)
    log, futures = actor(), []
    log.run(gate.hold)
    thread = threading.Thread(target=lambda: futures.extend(log.add(n) for n in range(20)))
    thread.start()
    link = caller.caller_of(log._target.token).connection_to(log._target)
    wait_until(lambda: link._sleepers)
    assert len(futures) == 4
    gate.open()
    thread.join()
    assert futures[-1].result() == 20


def test_a_crash_fails_the_calls_and_never_starts_the_actor_again(shared, actor):
    class Saves(Log):
        save_state, restore_state = Log.entries, Log.add

    log = actor(cls=Saves, retries=3)
    crash, behind = log.run(lambda: os.kill(os.getpid(), signal.SIGKILL)), log.add(1)
    for future in (crash, behind):
        with pytest.raises(sortie.ActorError, match=r"actor Saves \(task \d+.*SIGKILL"):
            future.result()
    with pytest.raises(sortie.ActorError, match="SIGKILL"):
        log.add(2)
    with pytest.raises(sortie.DependencyError, match="SIGKILL"):
        shared.submit(feed, log, "late", 1).result()


def test_a_constructor_that_raises_is_the_cause_of_each_failure(shared, actor):
    class Broken(Log):
        def __init__(self):
            raise FileNotFoundError("weights.pt")

    log = actor(cls=Broken)
    user = shared.submit(feed, log, "task", 1)
    with pytest.raises(sortie.ActorError, match=r"weights\.pt") as caught:
        log.add(1).result()
    assert type(caught.value.__cause__) is type(user.exception().__cause__) is FileNotFoundError


def test_a_task_that_runs_again_repeats_only_what_is_idempotent(shared, actor):
    def fails_once(method, *args):
        value = method(*args).result()
        assert os.environ["SORTIE_ATTEMPT"] == "2"
        return value

    log, retried = actor(), shared.options(retries=1)
    with pytest.raises(sortie.ActorError, match=r"count twice.*Log\.idempotent_methods"):
        retried.submit(fails_once, log.add, "once").result()
    with pytest.raises(sortie.ActorError, match="count twice"):
        retried.submit(fails_once, lambda: sortie.Executor().submit(log.add, "nested")).result()
    assert retried.submit(fails_once, log.entries).result() == ["once", "nested"]


def test_a_new_process_of_a_task_that_runs_again_cannot_repeat_its_calls(shared, actor):
    def starts_python(handle):
        code = "import pickle, sys; pickle.load(sys.stdin.buffer).add(1).result()"
        child = subprocess.run([sys.executable, "-c", code], input=handle, capture_output=True)
        assert os.environ["SORTIE_ATTEMPT"] == "2"
        return child.stderr.decode()

    log, retried = actor(), shared.options(retries=1)
    assert "count twice" in retried.submit(starts_python, pickle.dumps(log)).result()
    assert log.entries().result() == [1]


def test_a_runner_connects_again_after_an_error_or_an_idle_time(shared, actor):
    def without_descriptors(log):
        def refuse(*_, **__):
            raise OSError("too many open files")

        sockets = sys.modules["_sortie.sockets"]
        sys.modules["_sortie.actors.connection"]._IDLE_SECONDS = 0.05
        connect, sockets.connect = sockets.connect, refuse
        try:
            return os.getpid(), str(log.add("never").exception())
        finally:
            sockets.connect = connect

    log, runner = actor(), shared.options(env={"RUNNER": "of its own"})
    pid, error = runner.submit(without_descriptors, log).result()
    assert "too many open files" in error
    threads = log.run(threading.active_count).result()
    for count in (1, 2):
        assert runner.submit(lambda: (os.getpid(), log.add(1))).result() == (pid, count)
        wait_until(lambda: log.run(threading.active_count).result() == threads)


def test_actors_that_wait_for_each_other_get_an_error_and_go_on(actor):
    async def awaits(log):
        return await log.pid()

    def ask(log, *others):
        return (log.run(ask, *others) if others else log.pid()).result()

    first, second, third = actor(), actor(), actor()
    error = first.run(ask, second, third, first).exception(60)
    assert type(error) is sortie.ActorError and "deadlock" in str(error)
    assert str(error).count("Log.run") == 2 and "Log.pid" in str(error)
    assert "a call to itself" in str(first.run(awaits, first).exception(60))

    # A long wait that ends, and then a wait in the other direction, are no deadlock.
    def sleeps_in(log):
        return log.run(time.sleep, 0.6).result()

    assert first.run(sleeps_in, second).result() is None
    assert second.run(sleeps_in, first).result() is None


def test_a_stopped_actor_ends_as_a_python_program_does(actor, tmp_path):
    class Writer(Log):
        def __init__(self):
            self.packed = gzip.open(tmp_path / "packed", "wt")  # noqa: SIM115
            self.packed.write("closed")
            sys.kept = open(tmp_path / "kept", "w")  # noqa: SIM115
            sys.kept.write("flushed")
            atexit.register((tmp_path / "handler").touch)
            threading.Thread(target=self.outlive_the_methods).start()

        def outlive_the_methods(self):
            threading.main_thread().join()
            (tmp_path / "thread").touch()

    writer = actor(cls=Writer)
    writer.pid().result()
    sortie.stop(writer)
    assert gzip.decompress((tmp_path / "packed").read_bytes()) == b"closed"
    assert (tmp_path / "kept").read_text() == "flushed"
    assert (tmp_path / "handler").exists() and (tmp_path / "thread").exists()


def test_a_task_fails_if_a_method_failed_and_it_did_not_look(shared, actor):
    def looks(log):
        try:
            log.run(int, "ten").result()
        except ValueError:
            try:
                log.run(lambda: log.pid().result()).result()
            except sortie.ActorError:
                return "seen"

    log = actor()
    with pytest.raises(sortie.ActorError, match=r"Log\.run failed with ValueError.*ten"):
        shared.submit(lambda: log.run(int, "ten") and None).result()
    assert shared.submit(looks, log).result() == "seen"


def test_stop_waits_for_the_actors_work_and_frees_its_gpu(shared, gate):
    gpu = shared.options(gpus=1)
    log = gpu.actor(Log)
    pid, device = log.pid().result(), log.run(os.getenv, "CUDA_VISIBLE_DEVICES").result()
    following = gpu.actor(Log)
    # This call would take the only GPU, and then wait for the second actor, if it started early.
    user = shared.submit(lambda: following.add(gate.hold()).result())
    earlier = shared.submit(feed, log, "task", 1)
    sortie.stop(log)
    assert earlier.done() and not earlier.exception() and device == "0"
    wait_until(lambda: not alive(pid))
    with pytest.raises(sortie.ActorError, match="has been stopped"):
        log.add(1)
    gate.open()
    assert user.result() == 1
    stuck = following.run(time.sleep, 600)
    sortie.stop(following, force=True)
    assert "stopped by force" in str(stuck.exception())


def test_bad_classes_and_options_are_refused(shared):
    class Half(Log):
        save_state = Log.entries

    class Typo(Log):
        idempotent_methods = ("entires",)

    for options, cls, text in (
        ({}, Log(), "made from a class"),
        ({}, Half, "needs both"),
        ({"checkpoint": "USR1@5m"}, Log, "needs both"),
        ({}, Typo, "entires"),
        ({"ranks": 2}, Log, "one object in one process"),
        ({"creates": "x"}, Log, "an actor must run"),
    ):
        with pytest.raises((TypeError, ValueError), match=text):
            shared.options(**options).actor(cls)
    with pytest.raises(TypeError, match="generator"):
        shared.actor(Log, (x for x in ()))


def test_the_end_waits_for_calls_that_actors_have_passed_on(tmp_path):
    class Slow(Log):
        def add(self, entry):
            time.sleep(0.2)
            (tmp_path / entry).touch()

    with sortie.Executor(local_cpus=3) as pool:
        first, last = pool.actor(Log), pool.actor(Slow)
        first.forward(last, "from-script")
        pool.submit(lambda: first.forward(last, "from-task") and None)
    assert (tmp_path / "from-script").exists() and (tmp_path / "from-task").exists()
    with pytest.raises(sortie.ActorError, match="has ended"):
        first.add(1)


def test_the_end_raises_a_failure_that_nobody_has_looked_at():
    raises = pytest.raises(sortie.ActorError, match=r"by the actor Log.*Log\.run failed.*ten")
    with raises, sortie.Executor(local_cpus=2) as pool:
        first, last = pool.actor(Log), pool.actor(Log)
        first.run(lambda: last.run(int, "ten") and None)


def test_the_end_raises_the_failure_of_an_actor_that_nobody_has_called(tmp_path):
    class Broken(Log):
        def __init__(self, name):
            (tmp_path / name).touch()
            raise FileNotFoundError(name)

    raises = pytest.raises(sortie.ActorError, match=r"Broken failed.*FileNotFoundError: uncalled")
    with raises, sortie.Executor(local_cpus=3) as pool:
        called, used, _ = (pool.actor(Broken, name) for name in ("called", "used", "uncalled"))
        assert called.pid().exception() and pool.submit(feed, used, "task", 1).exception()
        wait_until((tmp_path / "uncalled").exists)


def test_the_end_raises_a_failure_among_the_actors_that_an_actor_has_made():
    class Parent(Log):
        def delegate(self):
            self.child = sortie.Executor().actor(Log)
            self.child.run(int, "ten")

    raises = pytest.raises(sortie.ActorError, match=r"Parent failed.*Log\.run failed.*ten")
    with raises, sortie.Executor(local_cpus=3) as pool:
        pool.actor(Parent).delegate()


def test_one_core_serves_an_actor_and_its_user_and_a_second_actor_says_why_it_waits(capfd):
    with sortie.Executor(max_workers=1, local_cpus=1) as pool:
        first = pool.actor(Log)
        assert pool.submit(first.add, 1).result() == 1
        second = pool.actor(Log)
        waiting, said = second.add(1), []
        wait_until(lambda: said.append(capfd.readouterr().err) or "actor" in "".join(said))
        sortie.stop(first)
        assert waiting.result() == 1


SCRIPT = """
    import dataclasses, sys
    import sortie

    SCALE, HISTORY = 2, []

    @dataclasses.dataclass
    class Frame:
        value: int

    class Mistake(Exception):
        pass

    class Model:
        total = 0

        def update(self, frame):
            if not isinstance(frame, Frame):
                raise Mistake(frame)
            self.total += SCALE * frame.value
            HISTORY.append(frame)
            return Frame(self.total)

        def run(self, function):
            return function()

    def simulate(value):
        try:
            model.update(None).result()
        except Mistake:
            return model.update(Frame(value)).result()

    def plain():
        print("ran", file=open("plain", "a"))

    pool = sortie.Executor(local_cpus=2, name="script", resume=True)
    model = pool.actor(Model)
    pool.submit(plain)
    first = model.update(Frame(int(sys.argv[1]))).result()
    assert first == Frame(2 * int(sys.argv[1]))
    print(pool.submit(simulate, 10).result())
    # A function with a changed global must not reset what the actor keeps in another global.
    SCALE = 3
    assert model.run(lambda: (SCALE, len(HISTORY))).result() == (3, 2)
    if sys.argv[2:]:
        model.update("unread")
"""


def test_a_script_with_its_own_classes_resumes_nothing_that_used_an_actor(scripts, pythons):
    assert scripts.run(SCRIPT, 1, python=pythons("oldest")) == "Frame(value=22)\n"
    again = scripts.start(SCRIPT, 2, "fail", python=pythons("oldest"))
    stdout, stderr = again.communicate(timeout=90)
    assert stdout == "Frame(value=24)\n" and Path(scripts.directory, "plain").read_text() == "ran\n"
    assert again.returncode == 1 and "Model.update failed with Mistake: unread" in stderr


def test_calls_go_on_while_the_server_is_away(cluster):
    cluster("up", "--local-workers", 1)
    with sortie.Executor(dir=cluster.dir, name="kept") as pool:
        log = pool.actor(Log)
        assert log.add(1).result() == 1
        assert "the actor takes calls on" in wait_until(
            lambda: "takes" in (why := cluster("why", "kept", 0).stdout) and why
        )
        with pytest.raises(RuntimeError, match="stop them first"):
            pool.detach()
        os.kill(cluster.server_pid(), signal.SIGSTOP)
        try:
            assert not concurrent.futures.wait([log.add(n) for n in range(100)], 60).not_done
        finally:
            os.kill(cluster.server_pid(), signal.SIGCONT)
        cluster.kill_server()
        cluster("up")
        assert pool.submit(log.add, "after").result() == 102
    assert cluster.counts("kept")["done"] == 2


def test_a_resumed_script_ends_the_actor_that_its_killed_run_has_left(cluster, scripts):
    text = """
        import os, sys, sortie

        pool = sortie.Executor(dir=sys.argv[1], name="again", resume=True)
        print(pool.options(gpus=1).actor(list, [1]).pop().result(), flush=True)
        if sys.argv[2:]:
            os.kill(os.getpid(), 9)
    """
    cluster("up", "--local-workers", 1, "--local-gpus", 1)
    assert scripts.start(text, cluster.dir, "die").communicate(timeout=90)[0] == "1\n"
    assert scripts.run(text, cluster.dir) == "1\n"


def test_killing_the_executor_ends_a_busy_actor_and_raises_nothing(gate):
    with sortie.Executor(local_cpus=2) as pool:
        log = pool.actor(Log)
        held = log.run(gate.hold)
        waiting = pool.submit(abs, held)
        (pid,) = wait_until(gate.pids)
        pool.kill()
    assert waiting.done() and type(held.exception()) is sortie.ActorError
    wait_until(lambda: not alive(pid))
