"""The sockets between tasks, on which actors and streams are built."""

import importlib
import os
import socket
import struct
import sys
import threading

import pytest

import sortie
from sortie._client.job.sockets import address_of
from sortie._node import sockets
from sortie._node.channel import Channel, Closed, header

STOP, CRASH = 1, 2


def on_node():
    return importlib.import_module("_sortie.sockets")


def echo():
    """Answers each message with itself and this process's pid, on one channel after another."""
    with on_node().listen() as listener:
        while True:
            with listener.accept() as channel:
                try:
                    while True:
                        kind, _, data, buffers = channel.receive()
                        if kind == STOP:
                            return "stopped"
                        if kind == CRASH:
                            os._exit(9)
                        channel.send(kind, os.getpid(), data, buffers)
                except EOFError:
                    pass


def ask(address, data=b"hello"):
    with on_node().connect(on_node().Address(*address)) as channel:
        channel.send(0, 0, data)
        return channel.receive()[2]


@pytest.fixture(autouse=True)
def _runners_import_this_file(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))


def start(pool, function=echo, *args, **options):
    future = pool.options(**options).submit(function, *args)
    return future, address_of(pool._job, future)


def stop(address):
    with sockets.connect(address) as channel:
        channel.send(STOP)


def test_a_script_and_other_calls_reach_a_call(pool):
    future, address = start(pool)
    large = os.urandom(3 << 20)
    with sockets.connect(address) as channel:
        channel.send(7, 0, large, [b"", large])
        kind, _, data, buffers = channel.receive()
        assert (kind, data, buffers) == (7, large, [b"", large])
        # On one host, the two hold the ends of a pair that the worker made.
        credentials = channel.socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        assert struct.unpack("iII", credentials)[0] == pool.workers()[0]["pid"]
    assert pool.submit(ask, tuple(address)).result() == b"hello"
    assert pool.options(ranks=1).submit(ask, tuple(address)).result() == [b"hello"]

    def nested(address):
        with sortie.Executor() as inner:
            return inner.submit(ask, address, b"nested").result()

    assert pool.submit(nested, tuple(address)).result() == b"nested"
    with sortie.Executor(local_cpus=1) as other:  # its first task has the same job and ordinal
        assert other.submit(ask, tuple(address), b"other").result() == b"other"
    stop(address)
    assert future.result() == "stopped"
    with pytest.raises(sockets.Gone) as gone:
        sockets.connect(address)
    assert gone.value.state == "done"


def test_a_caller_waits_with_a_reason_and_reaches_each_attempt(pool, gate):
    _, address = start(pool, lambda _: echo(), pool.submit(gate.hold), retries=1)
    with pytest.raises(sockets.NotRunning, match="waits for"):
        sockets.connect(address, wait=False)
    stopped = threading.Event()
    stopped.set()
    with pytest.raises(TimeoutError):
        sockets.connect(address, stop=stopped)
    gate.open()
    pids = set()
    with pytest.raises(sockets.Gone, match="exited with code 9") as gone:
        while True:  # an attempt that is dying may be reached once more
            with sockets.connect(address) as channel, pytest.raises(Closed):
                channel.send(0)
                pids.add(channel.receive()[1])
                channel.send(CRASH)
                channel.receive()
    assert len(pids) == 2
    assert gone.value.state == "failed"
    pool.shutdown()
    with pytest.raises(sockets.Gone, match="has shut down"):
        sockets.connect(address)


def test_sockets_work_in_a_long_folder_that_is_cleaned(tmp_path, monkeypatch):
    folder = tmp_path / ("long" * 30)
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))

    def clean_and_ask(address):
        os.unlink(os.environ["SORTIE_WORKER_SOCKET"])
        return ask(address)

    with sortie.Executor(local_cpus=2) as pool:
        _, address = start(pool)
        assert pool.submit(ask, tuple(address)).result() == b"hello"
        assert pool.submit(clean_and_ask, tuple(address)).result() == b"hello"
        stop(address)


@pytest.mark.skipif(os.geteuid() != 0, reason="it takes root to become another user")
def test_a_scripts_gateway_refuses_other_users(pool):
    _, address = start(pool)
    child = os.fork()
    if child == 0:
        try:
            os.setuid(12345)
            sockets.connect(address)
        except sockets.Gone:
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitpid(child, 0)[1]
    stop(address)
    assert status == 0


def test_messages_survive_any_split_and_a_cut_one_is_never_delivered():
    messages = [(1, 2**63, b"", []), (2, 0, b"ab", [b"c", b"", b"def"]), (255, 5, b"x" * 40, [])]
    whole = b"".join(header(*each) + each[2] + b"".join(each[3]) for each in messages)
    for split in range(len(whole)):
        ours, theirs = socket.socketpair()
        with theirs, Channel(ours) as channel:
            channel._received = whole[:split]
            theirs.sendall(whole[split:] + whole[:-1])
            theirs.shutdown(socket.SHUT_WR)
            assert [channel.receive() for _ in range(5)] == messages + messages[:2]
            with pytest.raises(Closed):
                channel.receive()


def test_closing_a_channel_wakes_its_threads():
    ours, theirs = socket.socketpair()
    channel, ended = Channel(ours), []

    def until_closed(action):
        with pytest.raises(Closed):
            action()
        ended.append(action)

    actions = [channel.receive, lambda: channel.send(0, 0, bytes(8 << 20))]
    threads = [threading.Thread(target=until_closed, args=[action]) for action in actions]
    with theirs:
        for thread in threads:
            thread.start()
        theirs.recv(1)
        channel.close()
        for thread in threads:
            thread.join()
    assert len(ended) == 2


def test_a_caller_says_once_that_a_running_task_cannot_be_reached(monkeypatch, capsys):
    ours, gateway = socket.socketpair(type=socket.SOCK_SEQPACKET)
    monkeypatch.setattr(sockets, "_gateways", lambda _: [ours])
    monkeypatch.setattr(sockets, "_QUIET_SECONDS", 0)
    with gateway, pytest.raises(sockets.Gone):
        gateway.send(b'{"reason": "it is queued"}')
        for _ in range(2):
            gateway.send(b'{"reason": "no relay is free", "unreachable": true}')
        gateway.send(b'{"state": "done", "reason": ""}')
        sockets.connect(sockets.Address(1, 2, "", ""))
    (line,) = capsys.readouterr().err.splitlines()
    assert "task 2 of job 1: no relay is free" in line
