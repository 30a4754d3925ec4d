"""Accepts a job's tasks until the job is closed, and then tells the bridge that it has them all."""

from __future__ import annotations

import copy
import threading
from typing import Any

from ..future import Future
from .backpressure import TASK_BYTES, Backpressure
from .connection import Connection, JobThread
from .outbox import Step

#: The standard library's executors use the same words.
AFTER_SHUTDOWN = "cannot schedule new futures after shutdown"


class Intake:
    """Any thread may submit.

    An adaptive map submits its chunks from a thread of its own. The user submitted the map as a
    whole, so a map that has begun may go on submitting after the job was closed.
    """

    def __init__(self, connection: Connection) -> None:
        #: How many tasks and maps the user has submitted.
        self.submitted = 0
        self._connection = connection
        self._backpressure = Backpressure()
        # Reentrant, because the garbage collector may close a job at any point of any thread.
        self._lock = threading.RLock()
        self._refusal: Exception | None = None  # why no new work is accepted
        self._open_maps = 0  # how many maps may still submit
        self._expected = 0  # how many futures `deliver` has yet to be called for
        self._is_closing = False
        # Services end with the other tasks, but only once the server knows that none will follow.
        self._needs_seal = False

    def submit(self, future: Future[Any], step: Step, data: bytes, of_map: bool = False) -> None:
        """Waits first if the server is behind. A map limits itself, and so does not wait."""
        if self._backpressure.room <= 0 and not of_map:
            self._wait_for_room()
        with self._lock:
            if self._refusal:
                self.check_open(of_map)
            if future._service:
                self._needs_seal = True
            self._backpressure.room -= TASK_BYTES + len(data) + len(step.function)
            self._connection.outbox.put((future, step, data))
            self.submitted += not of_map

    def expect(self, future: Future[Any]) -> None:
        """Accepts a future whose task, if it needs one, comes later through `deliver`.

        Meanwhile it is pending under a key that is no ordinal, so the job does not end without it.
        """

        def add() -> None:
            self._connection.pending[-id(future)] = future
            self._expected += 1

        with self._lock:
            self.check_open()
            self._connection.outbox.put(add)
            self.submitted += 1

    def deliver(self, future: Future[Any], task: tuple[Step, bytes] | None) -> None:
        """Submits a task even if the job is closing, and stops expecting its future."""

        def remove() -> None:
            self._expected -= self._connection.pending.pop(-id(future), None) is not None
            self._finish_after_maps()

        if task:
            self._connection.outbox.put((future, *task))
        self._connection.outbox.put(remove)

    def count_part(self, size: int) -> None:
        """Counts a part that has been sent for a call which is about to be submitted."""
        with self._lock:
            self._backpressure.room -= size

    def _wait_for_room(self) -> None:
        self.check_open()
        # A done callback must not wait for ever, since its thread reads the results that make room.
        may_block = not isinstance(threading.current_thread(), JobThread)
        self._backpressure.wait(lambda: self._connection.request("sync"), may_block)

    def is_open(self) -> bool:
        return self._refusal is None

    def check_open(self, of_map: bool = False) -> None:
        if self._refusal and not (of_map and self._open_maps):
            raise copy.copy(self._refusal) from self._refusal.__cause__

    def begin_map(self) -> None:
        """Lets a map go on submitting after `close`, until it calls `end_map`."""
        with self._lock:
            self.check_open()
            self._open_maps += 1
            self.submitted += 1

    def has_open_maps(self) -> bool:
        return self._open_maps > 0

    def end_map(self) -> None:
        with self._lock:
            self._open_maps = max(self._open_maps - 1, 0)  # `refuse` may have set it to 0
        self._connection.outbox.put(self._finish_after_maps)

    def refuse(self, reason: Exception) -> None:
        """Accepts no more tasks, not even from maps. Each later submit raises the first reason."""
        with self._lock:
            self._refusal = self._refusal or reason
            self._open_maps = 0

    def close(self) -> None:
        """Accepts no new work, and lets the bridge go once all futures are done."""
        with self._lock:
            self._refusal = self._refusal or RuntimeError(AFTER_SHUTDOWN)
        self._is_closing = True
        self._connection.outbox.put(self._finish_after_maps)

    def note_results(self) -> None:
        """Must be called after futures have been settled, as they may have been the last."""
        if self._is_closing and not self._connection.pending:
            self._connection.outbox.put(self._finish_after_maps)

    def disown(self, reason: Exception) -> None:
        """Refuses all work. For a forked child, where the thread that held the lock is gone."""
        self._lock = threading.RLock()
        self._refusal = reason
        self._open_maps = 0

    def _finish_after_maps(self) -> None:
        """Runs on the sending thread. The last tasks of a map may still be in the queue."""
        if self._is_closing and not self._open_maps:
            self._connection.outbox.put(self._finish)

    def _finish(self) -> None:
        if self._is_closing and not self._connection.pending:
            self._is_closing = False
            self._connection.bridge.send("close")
        elif self._is_closing and self._needs_seal and not self._expected:
            self._needs_seal = False
            self._connection.bridge.send("seal")
