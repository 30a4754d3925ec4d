"""Workers that are the ranks of one long MPI task. Both ends of their protocol are here.

The pool sends a call to an idle rank, and gets a Reply. All ranks must start MPI together, so a
rank that wants MPI replies ASKED and waits. Once no other rank is in a call, the pool sends GO to
all.
"""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import os
import tempfile
import time
from concurrent.futures import BrokenExecutor
from typing import IO, Any

from .. import Executor
from .._adapters.keys import new_key
from .._node.runner import flush
from . import _connection, _worker
from ._backlog import Backlog
from ._call import Call, relay, unpack
from ._connection import Connection
from ._worker import ASKED, START, Reply

_GO, _STOP = "go", "stop"
_QUIET_SECONDS = 10
# How long to wait for the cluster to say why a rank has gone.
_REASON_SECONDS = 30


class Ranks:
    """The pool's end."""

    def __init__(self, executor: Executor, size: int, backlog: Backlog) -> None:
        self._size = size
        self._backlog = backlog
        hosts = executor._job.connection.request("hosts").result().get("hosts", ())
        self._listener = _connection.Listener(hosts, new_key(), size)
        self._connections: list[Connection] = []
        self._idle: collections.deque[Connection] = collections.deque()
        self._busy: dict[Connection, Call | None] = {}  # None while the worker starts
        self._asking: set[Connection] = set()
        self._starting = size
        self._explained = False
        # A retry would have neither the workers' globals nor their running calls.
        view = executor.options(ranks=size, lost_retries=0)
        self._task = view.submit(serve_pool, self._listener.contact)
        self._task.add_done_callback(backlog.wake)

    def serve(self) -> None:
        """Returns when the backlog is drained. Raises if a worker is lost or cannot start."""
        try:
            with contextlib.closing(self._listener):
                while len(self._connections) < self._size and not self._backlog.drained():
                    self._accept()
            while not self._backlog.drained():
                self._send()
                self._receive()
            self._finish()
        except (EOFError, OSError) as error:
            concurrent.futures.wait([self._task], _REASON_SECONDS)
            self._check_task()
            raise BrokenExecutor(f"the connection to a worker was lost: {error!r}") from error
        finally:
            for connection in self._connections:
                connection.close()

    def _accept(self) -> None:
        self._check_task()
        if self._backlog.sleep([self._listener]):
            for connection in self._listener.accept_ready():
                self._connections.append(connection)
                self._busy[connection] = None
                connection.send(START)

    def _send(self) -> None:
        if self._asking and len(self._asking) == len(self._busy):
            for connection in self._connections:
                connection.send(_GO)
            self._asking.clear()
        while self._idle and self._backlog.waiting and not (self._asking or self._starting):
            call = self._backlog.take()
            if call.begin():
                connection = self._idle.popleft()
                self._busy[connection] = call
                connection.send(call.data)
            else:
                del self._backlog.taken[call]

    def _receive(self) -> None:
        self._check_task()
        if self._backlog.drained():
            return
        timeout = _QUIET_SECONDS if self._asking and not self._explained else None
        began = time.monotonic()
        for connection in self._backlog.sleep(self._busy, timeout):
            reply: Reply = connection.receive()
            if reply.kind == ASKED:
                self._asking.add(connection)
                continue
            call = self._busy.pop(connection)
            self._idle.append(connection)
            if call is None:
                unpack(reply)
                self._starting -= 1
            else:
                call.settle(reply)
                del self._backlog.taken[call]
        if timeout and time.monotonic() - began >= timeout:
            self._explained = True
            relay("", "sortie: a call waits to start MPI until the other workers' calls end\n")

    def _check_task(self) -> None:
        if self._task.done():
            error = self._task.exception()
            raise BrokenExecutor(f"the pool's workers have ended: {error}") from error

    def _finish(self) -> None:
        if self._starting:  # every call was canceled
            self._task.kill()
            return
        for connection in self._connections:
            connection.send(_STOP)
        error = self._task.exception()
        relay(self._task.stdout, self._task.stderr)
        if error is not None:
            relay("", f"sortie: after its last call, the pool's workers failed: {error}\n")


def serve_pool(contact: _connection.Contact) -> None:
    """A rank's end."""
    worker = _worker.current
    assert worker is not None
    with contextlib.closing(_connection.dial(contact)) as connection, _Output() as output:

        def gather() -> None:
            connection.send(Reply(ASKED))
            connection.receive()

        worker.gather = gather
        for message in iter(connection.receive, _STOP):
            if message == _GO:
                worker.start_mpi()
                continue
            reply = worker.run(*message)
            # The call may only have looked for the module, but the other ranks are waiting.
            if worker.asked:
                worker.start_mpi()
            connection.send(reply._replace(**output.take()))


class _Output(contextlib.ExitStack):
    """Captures what each call prints, as a task's own output reaches the script only at its end.

    Descriptor 2 still goes to the task's own log, so that the message of a crash is not lost.
    """

    def __enter__(self) -> _Output:
        self._files: dict[str, IO[bytes]] = {}
        for stream in ("stdout", "stderr"):
            self._files[stream] = self.enter_context(tempfile.TemporaryFile("a+b", buffering=0))
        own = os.dup(1)
        self.callback(os.dup2, own, 1)
        os.dup2(self._files["stdout"].fileno(), 1)
        errors = self._files["stderr"].fileno()
        text = self.enter_context(open(errors, "a", 1, errors="backslashreplace", closefd=False))
        self.enter_context(contextlib.redirect_stderr(text))
        return self

    def take(self) -> dict[str, Any]:
        flush()
        printed = {}
        for name, file in self._files.items():
            file.seek(0)
            printed[name] = file.read().decode(errors="replace")
            if printed[name]:
                file.truncate(0)
        return printed
