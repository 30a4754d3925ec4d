"""Sends an executor's tasks and requests to the bridge, in order and in batches."""

from __future__ import annotations

import queue
import weakref
from typing import Any, Callable, Iterable, Protocol, Tuple, Union

from ..._node.large import INLINE_BYTES
from ..future import Future
from .bridge import Bridge, Header
from .drops import Drops

# Frames are small enough that workers start on one frame while the next is being made.
_FRAME_TASKS = 2048
_FRAME_BYTES = 4 << 20


class Step:
    """What some tasks share: their options, and their function unless each task brings its own."""

    def __init__(self, options: int, function: bytes = b"", shell: bool = False) -> None:
        self.options = options
        self.function = function
        self.shell = shell
        self.number = -1  # its position among the job's steps, once it has been sent


# A task with its pickled arguments or its command, the ordinal of a future that the script has
# dropped, or a function to call once all earlier items have been sent.
Item = Union[Tuple["Future[Any]", Step, bytes], int, Callable[[], object]]


class Deferred(Protocol):
    """Holds calls back in the script. `DeferredCalls` describes these methods."""

    def defer(self, task: tuple[Future[Any], Step, bytes]) -> None:
        """Takes a call."""

    def cancel(self, futures: Iterable[Future[Any]] | None) -> None:
        """Cancels the calls that it has."""


class Outbox:
    """Numbers the tasks on its own thread, so that an interrupted `submit` never leaves a gap."""

    def __init__(self, bridge: Bridge, pending: dict[int, Future[Any]]) -> None:
        self._bridge = bridge
        self._pending = pending
        self._items: queue.SimpleQueue[Item] = queue.SimpleQueue()
        #: Adds an item. It may be called on any thread, and even in a finalizer.
        self.put = self._items.put
        self.drops = Drops(pending, on_drop=self.put)
        self._dropped: list[int] = []
        #: If set, it gets the futures of each frame before the bridge does.
        self.before_sending: Callable[[list[Future[Any]]], None] | None = None
        #: If set, it takes the calls that have an input which is not yet a task.
        self.deferred: Deferred | None = None
        self._tasks = 0
        self._steps = 0
        self._start_frame()

    def run(self) -> None:
        """Sends the items as they come, until `stop`."""
        self._stopped = False
        while not self._stopped:
            self._take(self._items.get())
            if self._items.empty():
                self._flush()

    def stop(self) -> None:
        self.put(lambda: setattr(self, "_stopped", True))

    def _take(self, item: Item) -> None:
        if not isinstance(item, tuple):
            if isinstance(item, int):
                self._dropped.append(item)
            else:
                self._flush()
                item()
            return
        future, step, data = item
        if self.deferred and any(each._ordinal < 0 for each in future._inputs):
            self.deferred.defer(item)
            return
        if step.number < 0:
            self._add_step(step)
        if self._runs and self._runs[-1][0] == step.number:
            self._runs[-1][1] += 1
        else:
            self._runs.append([step.number, 1])
        if future._inputs:
            self._inputs[len(self._data)] = [each._ordinal for each in future._inputs]
            future._awaited = self.drops.note_inputs(self._tasks, future._inputs)
            future._inputs = ()
        if future._parts:
            self._parts[len(self._data)] = [part.name for part in future._parts.parts]
        if future._digest:
            self._digests[len(self._data)] = future._digest
        if future._handles:
            self._handles[len(self._data)] = [
                {"job": each._address.job, "ordinal": each._address.ordinal}
                for each in future._handles
            ]
        future._ordinal = self._tasks
        self._pending[self._tasks] = future
        self._tasks += 1
        self._data.append(data)
        self._bytes += len(data)
        if len(self._data) >= _FRAME_TASKS or self._bytes >= _FRAME_BYTES:
            self._flush()

    def _add_step(self, step: Step) -> None:
        step.number = self._steps
        self._steps += 1
        self._bridge.send("step", [step.function], options=step.options, shell=step.shell)
        if len(step.function) > INLINE_BYTES:
            self.send_when_collected(step, "retire", step=step.number)
        step.function = b""

    def send_when_collected(self, owner: object, kind: str, **fields: Any) -> None:
        """Sends a message once the script no longer refers to `owner`."""
        weakref.finalize(owner, self.put, lambda: self._bridge.send(kind, **fields)).atexit = False

    def _flush(self) -> None:
        # The drops come first, so that the bridge can send them in one submission with the tasks.
        if self._dropped:
            news, self._dropped = self.drops.forget(self._dropped), []
            if news:
                self._bridge.send("release", ordinals=[*news], needed_by=[*news.values()])
        if self._data:
            if self.before_sending:
                ordinals = range(self._tasks - len(self._data), self._tasks)
                self.before_sending([self._pending[each] for each in ordinals])
            fields: Header = {"runs": self._runs, "sizes": list(map(len, self._data))}
            if self._inputs or self._parts:
                fields.update(inputs=self._inputs, parts=self._parts)
            if self._digests:
                fields["digests"] = self._digests
            if self._handles:
                fields["handles"] = self._handles
            self._bridge.send("tasks", self._data, **fields)
            self._start_frame()

    def _start_frame(self) -> None:
        # Each run is a step's number, and how many tasks in a row have that step.
        self._runs: list[list[int]] = []
        self._inputs: dict[int, list[int]] = {}
        self._parts: dict[int, list[str]] = {}
        self._digests: dict[int, str] = {}
        self._handles: dict[int, list[Header]] = {}
        self._data: list[bytes] = []
        self._bytes = 0
