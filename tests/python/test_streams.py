"""Generators whose values arrive as they are yielded."""

import asyncio
import itertools
import os
import random
import signal
import socket
import threading

import numpy as np
import pytest

import sortie
from harness import alive, lines, wait_until
from sortie._client import streams as script_side
from sortie._node import errors, sockets
from sortie._node.channel import Channel
from sortie._node.streams import BUFFER_VALUES, RAISED
from sortie._node.streams.reader import Reader


@pytest.fixture
def endless(tmp_path):
    """Gives a generator that notes each value that it makes, and that it was closed."""

    def endless(size=0):
        try:
            with open(tmp_path / "made", "a", buffering=1) as made:
                for number in itertools.count():
                    print(number, file=made)
                    yield bytes(size) if size else number
        finally:
            (tmp_path / "closed").touch()

    endless.made = lambda: len(lines(tmp_path / "made"))
    endless.was_closed = (tmp_path / "closed").exists
    return endless


def test_values_arrive_as_they_were_when_yielded(pool, gate):
    hold = gate.hold

    def frames(count):
        small, large = [], np.zeros(100_000)
        for step in range(count):
            small.append(step)
            large += 1
            yield small, large
        print("last")
        yield hold("end")
        return count

    stream = pool.stream(frames, pool.submit(abs, -3))
    first = list(itertools.islice(stream, 3))
    assert [small for small, _ in first] == [[0], [0, 1], [0, 1, 2]]
    assert [large.sum() for _, large in first] == [100_000, 200_000, 300_000]
    assert first[0][1].flags.writeable
    assert isinstance(stream, sortie.Stream)
    assert not stream.future.done()
    gate.open()
    assert list(stream) == ["end"]
    assert (stream.future.result(), stream.future.stdout) == (3, "last\n")
    assert list(pool.stream(range, 0)) == []
    assert list(pool.stream(range, 5000)) == list(range(5000))


@pytest.mark.parametrize(("size", "most"), [(0, BUFFER_VALUES), (8 << 20, 8)])
def test_a_generator_waits_for_its_reader(cluster, endless, size, most):
    cluster("up", "--local-cpus", 1)
    with sortie.Executor(dir=cluster.dir) as pool:
        stream = pool.stream(endless, size)
        wait_until(lambda: cluster.json("status")["jobs"][0].get("lending"))
        wait_until(lambda: endless.made() >= most)
        assert pool.submit(endless.made).result() == most  # this call runs on the lent core
        for _ in range(most):
            next(stream)
        wait_until(lambda: endless.made() == 2 * most)


def test_an_exception_follows_the_values(pool):
    def failing(ending):
        yield from range(200)
        if ending == "unpicklable":
            yield threading.Lock()
        raise KeyError("late")

    def read(stream):
        values = []
        try:
            for value in stream:
                values.append(value)
        except Exception as error:
            return values, type(error)

    expected = list(range(200))
    stream = pool.stream(failing, "raise")
    assert read(stream) == (expected, KeyError)
    with pytest.raises(KeyError) as raised:  # it still does not look finished
        next(stream)
    assert "in failing" in str(raised.value.__cause__)
    assert isinstance(stream.future.exception(), KeyError)
    assert pool.submit(read, pool.stream(failing, "raise")).result() == (expected, KeyError)
    assert read(pool.stream(failing, "unpicklable")) == (expected, TypeError)
    assert read(pool.stream(next, iter(()))) == ([], RuntimeError)
    assert read(pool.stream(range, threading.Lock())) == ([], TypeError)
    assert read(pool.stream(range, pool.submit(divmod, 1, 0))) == ([], sortie.DependencyError)
    with pytest.raises(TypeError, match="for a single value, use submit"):
        next(pool.stream(abs, 1))


def test_a_stream_that_is_cut_short_never_looks_finished(pool):
    def crashing():
        yield 1
        os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(sortie.TaskError, match="KILL"):
        list(pool.stream(crashing))
    with pytest.raises(sortie.StreamError, match=r"cut short.*KILL"):
        pool.submit(list, pool.stream(crashing)).result()
    stream = pool.stream(itertools.count)
    next(stream)
    stream.future.kill()
    with pytest.raises(sortie.StreamError, match="cut short"):
        list(stream)


def test_a_retry_goes_on_only_if_it_repeats_the_values(pool):
    def flaky(second_values):
        if os.environ["SORTIE_ATTEMPT"] == "1":
            yield from range(300)
            raise OSError("passing")
        yield from second_values

    def stream(second_values):
        return pool.options(retries=1).stream(flaky, second_values)

    assert list(stream(range(600))) == list(range(600))
    assert list(stream(range(300))) == list(range(300))
    assert pool.submit(list, stream(range(600))).result() == list(range(600))
    for other_values in ([-1, *range(1, 600)], range(299)):
        values, differing = [], stream(other_values)
        with pytest.raises(sortie.StreamError, match="did not repeat the 300 values"):
            values.extend(differing)
        assert values == list(range(300))


def test_a_reader_that_runs_again_gets_no_part_of_a_stream(pool):
    def total(stream, read_before_failing):
        if os.environ["SORTIE_ATTEMPT"] == "1":
            list(itertools.islice(stream, read_before_failing))
            os._exit(1)
        return sum(stream)

    retried = pool.options(retries=1)
    assert retried.submit(total, pool.stream(range, 1000), 0).result() == sum(range(1000))
    with pytest.raises(sortie.StreamError, match="earlier attempt"):
        retried.submit(total, pool.stream(range, 1000), 5).result()


def test_a_broken_connection_loses_nothing(pool):
    stream, values, chance = pool.stream(range, 3000), [], random.Random(1)
    for value in stream:
        values.append(value)
        if chance.random() < 0.01:
            stream._reader._channel.close()
    assert values == list(range(3000))


def test_a_stream_has_one_reader(pool):
    passed = pool.stream(range, 10)
    first, second = pool.submit(sum, passed), pool.submit(sum, passed)
    with pytest.raises(sortie.StreamError, match="has been passed to a call"):
        next(passed)
    assert first.result() == 45
    assert "only once" in str(second.exception())
    begun = pool.stream(range, 10)
    next(begun)
    assert "once it has been read from" in str(pool.submit(sum, begun).exception())
    assert sum(begun) == 45
    with pytest.raises(sortie.StreamError, match="only once"):
        pool.options(ranks=2).submit(sum, pool.stream(range, 10)).result()
    for option in ({"ranks": 2}, {"service": True}, {"creates": "out"}):
        with pytest.raises(ValueError, match=f"cannot have the option {next(iter(option))}"):
            pool.options(**option).stream(range, 1)


@pytest.mark.parametrize("way", ["close", "drop", "reader ends", "reader ignores it", "shutdown"])
def test_a_stream_that_nobody_will_read_is_closed(pool, endless, way):
    stream = pool.stream(endless)
    future = stream.future
    wait_until(endless.made)
    if way == "close":
        next(stream)
        stream.close()
    elif way == "drop":
        del stream
    elif way == "shutdown":
        pool.shutdown()
        with pytest.raises(sortie.StreamError, match="inside the `with` block"):
            next(stream)
    else:
        pool.submit(next if way == "reader ends" else bool, stream).result()
    assert future.result() is None
    assert endless.was_closed()


def test_a_generator_that_never_yields_again_is_killed(scripts, gate):
    text = """
        import os, sys, time, sortie

        def stuck():
            yield os.getpid()
            time.sleep(3600)

        streams = [sortie.Executor(local_cpus=1).stream(stuck)]  # this keeps the executor open
        print(next(streams[0]))
    """
    pid, said = scripts.start(text).communicate()
    assert not alive(int(pid))
    assert "is killed without running its `finally` blocks" in said


def test_a_generators_finally_may_take_its_time(pool, gate, monkeypatch, tmp_path):
    saved = tmp_path / "saved"
    hold, probes, send_stop = gate.hold, [], script_side._send_stop

    def saving():
        try:
            yield from itertools.count()
        finally:
            saved.touch()
            hold()

    def probe(*args):
        wait_until(saved.exists)
        probes.append(send_stop(*args))
        return probes[-1]

    monkeypatch.setattr(script_side, "STOP_SECONDS", 0.1)
    stream = pool.stream(saving)
    next(stream)
    monkeypatch.setattr(script_side, "_send_stop", probe)
    stream.close()
    assert wait_until(lambda: probes)[0] is False  # the task no longer listens, and is spared
    gate.open()
    assert stream.future.result() is None


def test_a_reader_keeps_the_exception_if_it_reaches_the_failed_attempt_again(monkeypatch):
    (first, failing), (second, ending) = socket.socketpair(), socket.socketpair()
    outcomes = [Channel(first), Channel(second)]

    def connect(*_, **__):
        if not outcomes:
            raise sockets.Gone("it has failed", "failed")
        return outcomes.pop(0)

    monkeypatch.setattr(sockets, "connect", connect)
    ending.close()
    with Channel(failing) as producer, pytest.raises(KeyError):
        producer.send(RAISED, 0, errors.report(KeyError())[0][0])
        Reader(sockets.Address(1, 0, "", "")).read()


@pytest.mark.parametrize("size", [{"local_cpus": 1}, {"max_workers": 1}])
def test_streams_do_not_deadlock_one_core(size):
    def doubled(values):
        for value in values:
            yield 2 * value

    count = 2 * BUFFER_VALUES
    total = sum(range(count))
    with sortie.Executor(**size) as pool:
        streams = [pool.stream(range, count) for _ in range(3)]
        assert [sum(each) for each in reversed(streams)] == [total] * 3
        streams = [pool.stream(range, count) for _ in range(3)]
        assert sum(map(sum, zip(*streams))) == 3 * total
        stream = pool.stream(range, count)
        assert pool.submit(abs, next(stream) - 1).result() == 1
        stream.close()
        source = pool.stream(range, pool.submit(abs, pool.submit(int, -count)))
        assert pool.submit(sum, pool.stream(doubled, source)).result() == 2 * total
        pairs = pool.map(sum, [pool.stream(range, count) for _ in range(3)])
    assert list(pairs) == [total] * 3  # the shutdown has waited for the readers


def test_streams_and_nested_executors_share_one_core():
    def squares():
        with sortie.Executor() as inner:
            for number in inner.stream(range, 5):
                yield inner.submit(pow, number, 2).result()

    with sortie.Executor(local_cpus=1) as pool:
        assert pool.submit(list, pool.stream(squares)).result() == [0, 1, 4, 9, 16]


def test_streams_and_an_actor_share_one_core():
    class Total:
        value = 0

        def add_all(self, values):
            self.value += sum(values)
            return self.value

    def running_totals(total, count):
        for number in range(count):
            yield total.add_all([number]).result()

    with sortie.Executor(max_workers=1, local_cpus=1) as pool:
        total = pool.actor(Total)
        assert list(pool.stream(running_totals, total, 4)) == [0, 1, 3, 6]
        assert list(pool.stream(range, total.add_all([-4]))) == [0, 1]
        last = total.add_all(pool.stream(range, 1000))
    assert last.result() == 2 + sum(range(1000))  # the shutdown has left the actor its stream


def test_a_stream_fails_with_a_method_that_its_generator_has_not_waited_for(pool):
    def careless(table):
        table.pop("missing")
        yield 1

    values = []
    with pytest.raises(Exception, match="missing"):
        values.extend(pool.stream(careless, pool.actor(dict)))
    assert values == [1]


def test_equal_tensors_count_as_the_same_values(scripts, science):
    text = """
        import os, sortie

        def tensors(step):
            import torch
            attempt = int(os.environ["SORTIE_ATTEMPT"])
            yield torch.arange(3) + step * attempt
            if attempt == 1:
                raise OSError
            yield "end"

        with sortie.Executor(local_cpus=1) as pool:
            assert len(list(pool.options(retries=1).stream(tensors, 0))) == 2
            try:
                list(pool.options(retries=1).stream(tensors, 1))
            except sortie.StreamError as error:
                print(error)
    """
    assert "did not repeat" in scripts.run(text, python=science)


def test_the_script_hears_what_a_waiting_stream_holds(scripts):
    text = """
        import itertools, sys, sortie
        with sortie.Executor(local_cpus=2, resources={"licence": 1}) as pool:
            licensed = pool.options(uses={"licence": 1})
            stream = licensed.stream(itertools.count)
            next(stream)
            future = licensed.submit(abs, -1)
            future.result()
    """
    assert "calls that wait for an actor, a stream or a" in scripts.start(text).stderr.readline()


def test_async_for(pool, gate):
    hold = gate.hold

    async def ticks():
        yield 1
        await asyncio.sleep(0)
        yield hold(2)
        yield 3

    async def read():
        stream = pool.stream(ticks)
        first = await stream.__anext__()
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(stream.__anext__(), 0.01)
        gate.open()
        return [first] + [value async for value in stream]

    assert asyncio.run(read()) == [1, 2, 3]


def test_the_scripts_classes_and_the_oldest_python(scripts, pythons):
    text = """
        import dataclasses, os, sortie

        @dataclasses.dataclass
        class Frame:
            step: int

        def frames():
            Frame.cache = os.getpid()
            yield from map(Frame, range(3))
            if os.environ["SORTIE_ATTEMPT"] == "1":
                raise OSError
            yield Frame(3)

        def count():
            return sum(isinstance(each, Frame) for each in shared)

        with sortie.Executor(local_cpus=2, max_tasks_per_child=1) as pool:
            assert list(pool.options(retries=1).stream(frames)) == list(map(Frame, range(4)))
            shared = pool.options(retries=1).stream(frames)
            assert pool.submit(count).result() == 4
    """
    scripts.run(text, python=pythons("oldest"))


def test_a_resumed_script_runs_its_streams_again(scripts, tmp_path):
    text = """
        import sortie

        def numbers():
            with open("input") as file:
                yield from map(int, file)

        def slow_square(number):
            with open("squared", "a") as log:
                print(number, file=log)
            return number**2

        with sortie.Executor(name="streams", resume=True, local_cpus=2) as pool:
            squares = [pool.submit(slow_square, each) for each in pool.stream(numbers)]
            total = pool.submit(sum, pool.stream(numbers))
            print(sum(each.result() for each in squares), pool.submit(abs, total).result())
    """
    (tmp_path / "input").write_text("1\n2\n")
    assert scripts.run(text) == scripts.run(text) == "5 3\n"
    (tmp_path / "input").write_text("1\n2\n3\n")
    assert scripts.run(text) == "14 6\n"
    assert sorted(lines(tmp_path / "squared")) == ["1", "2", "3"]


def test_a_killed_script_that_can_resume_leaves_no_stream_running(cluster, scripts):
    text = """
        import itertools, os, sys, sortie
        pool = sortie.Executor(name="killed", resume=True, dir=sys.argv[1])
        stream = pool.stream(itertools.count)
        next(stream)
        os._exit(1)
    """
    cluster("up", "--local-cpus", 1)
    assert scripts.start(text, cluster.dir).wait() == 1
    cluster.await_count("killed", "canceled", 1)


def test_a_call_reads_on_after_the_script_has_detached(cluster, scripts, gate):
    text = """
        import itertools, os, sys, time, sortie

        def late_sum(stream, gate):
            while not os.path.exists(gate):
                time.sleep(0.005)
            return sum(stream)

        with sortie.Executor(name="detached", dir=sys.argv[1]) as pool:
            pool.submit(late_sum, pool.stream(range, 1000), sys.argv[2])
            unread = pool.stream(itertools.count)
            pool.detach()
    """
    cluster("up", "--local-cpus", 3)
    scripts.run(text, cluster.dir, gate.path)
    cluster.kill_server()
    cluster("up")
    gate.open()
    _, total, unread = sortie.collect("detached", cluster.dir)
    assert total.result() == sum(range(1000))
    assert unread.exception().cause == "canceled"
