"""The calls of a pool that have not ended, and the means to wake the pool's thread."""

from __future__ import annotations

import collections
import contextlib
import os
from multiprocessing.connection import wait
from typing import Any, Iterable

from ._call import Call


class Backlog:
    def __init__(self) -> None:
        self.waiting: collections.deque[Call] = collections.deque()
        #: The calls that have been handed to a worker, as an ordered set.
        self.taken: dict[Call, None] = {}
        #: Set once no call will be added.
        self.closed = False
        # The thread is woken through a pipe, so that it can wait for sockets at the same time.
        self._reader, self._writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._woken = False

    def __del__(self, close: Any = os.close) -> None:
        close(self._reader)
        close(self._writer)

    def take(self) -> Call:
        call = self.waiting.popleft()
        self.taken[call] = None
        return call

    def drained(self) -> bool:
        """Whether every call has ended, and no more will come."""
        closed = self.closed  # read first, because a last call may be added just before
        while self.waiting and self.waiting[0].cancelled():
            self.waiting.popleft()
        return closed and not self.waiting and not self.taken

    def wake(self, _cause: object = None) -> None:
        if not self._woken:
            self._woken = True
            with contextlib.suppress(BlockingIOError):
                os.write(self._writer, b".")

    def sleep(self, sources: Iterable[Any] = (), timeout: float | None = None) -> list[Any]:
        """Waits for `wake` or for some of the sources to be readable, and returns those."""
        ready = wait([self._reader, *sources], timeout)
        if self._reader in ready:
            os.read(self._reader, 4096)
            self._woken = False
            ready.remove(self._reader)
        return ready
