"""The future of one call."""

from __future__ import annotations

import concurrent.futures
import contextlib
import pickle
import sys
import threading
from concurrent.futures._base import CANCELLED
from typing import Any

from .. import InitializerError, RemoteError
from .._client.future import StandardFuture
from .._node.errors import add_remote_traceback
from ._worker import BROKEN, RETURNED, START, Pieces, Reply


class Call(StandardFuture[Any]):
    """Only the pool's thread settles a call. mpi4py's `collect` also makes calls, with no data."""

    def __init__(self, data: Pieces = START) -> None:
        super().__init__()
        self.data = data
        #: The task that runs the call, if any. The call is pending for as long as that task is.
        self.task: concurrent.futures.Future[Reply] | None = None
        self.handover = threading.RLock()
        #: Set by `cancel`. A cluster that did not answer may still cancel the task later.
        self.cancel_asked = False

    def cancel(self) -> bool:
        with self.handover:
            self.cancel_asked = True
            if not ((self.task is None or self.task.cancel()) and super().cancel()):
                return False
            if self._state == CANCELLED:  # tell `wait` now, and not when it is the call's turn
                self.set_running_or_notify_cancel()
            return True

    def running(self) -> bool:
        task = self.task
        started = task is not None and (task.running() or (task.done() and not task.cancelled()))
        return super().running() or (started and not self.done())

    def begin(self) -> bool:
        """Marks the call as running, so it can no longer be canceled.

        Returns False if it is done.
        """
        with self.handover:
            self.task = None
            return not self.done() and (super().running() or self.set_running_or_notify_cancel())

    def settle(self, reply: Reply) -> None:
        """Takes a worker's reply. Raises InitializerError if the worker could not start."""
        value, error = unpack(reply)
        self.data = START
        if error is not None:
            self.fail(error)
        elif self.begin():
            self.set_result(value)

    def fail(self, error: BaseException) -> None:
        if self.begin():
            self.set_exception(error)


def unpack(reply: Reply) -> tuple[Any, BaseException | None]:
    """Prints a reply's output, and returns its value or its exception."""
    relay(reply.stdout, reply.stderr)
    try:
        value = pickle.loads(reply.value)
    except BaseException as load_error:
        if reply.kind == RETURNED:
            return None, load_error
        value = RemoteError(f"the call's exception could not be rebuilt: {load_error}")
    if reply.kind == RETURNED:
        return value, None
    add_remote_traceback(value, reply.traceback)
    if reply.kind == BROKEN:
        raise InitializerError(f"a worker could not start: {value!r}") from value
    return None, value


def relay(stdout: str, stderr: str) -> None:
    """Prints a worker's output here, since mpi4py's own workers print to the script's terminal."""
    for text, stream in ((stdout, sys.stdout), (stderr, sys.stderr)):
        if text:
            with contextlib.suppress(OSError, ValueError):  # a closed stream must not lose a result
                print(text, end="", file=stream, flush=True)
