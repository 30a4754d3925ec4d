"""Reads the frames of results that the bridge sends."""

from __future__ import annotations

import collections
from typing import Callable, Optional, Tuple

from ..errors import ClusterError, TaskError
from .bridge import Header
from .connection import Connection
from .held import HeldValue, HeldValues
from .intake import Intake

_Frame = Optional[Tuple[Header, bytes]]

# While one frame waits for a held value, up to this many more are read, to ask for their values.
_FRAMES_AHEAD = 64


class ResultReader:
    """Has each result settle its future, in order, on the one thread that calls `run`."""

    def __init__(self, connection: Connection, intake: Intake, held: HeldValues) -> None:
        #: How many of the job's tasks the server last saw running.
        self.running = 0
        #: A weak reference to the function to call when the server has refused a large value.
        self.on_refused_value: Callable[[], Callable[[], None] | None] = lambda: None
        #: If set, it gets each frame first, and it alone gets the frames of an earlier run's job.
        #: Such frames have all their values.
        self.before_settling: Callable[[Header, bytes], None] | None = None
        #: Whether each future gets its value before it is done, even if nothing waits for it.
        self.fetches_all = False
        self._connection = connection
        self._intake = intake
        self._held = held
        self._frames = connection.bridge.results
        self._ahead: collections.deque[_Frame] = collections.deque()

    def run(self) -> None:
        """Returns when no more results will come."""
        try:
            while self._take(self._ahead.popleft() if self._ahead else self._receive()):
                self._intake.note_results()
        except Exception as error:
            self._connection.note_unreadable(error)
            self._connection.tell("abort")
        finally:
            self._frames.close()

    def _receive(self) -> _Frame:
        """Returns None at the end."""
        frame = self._frames.receive()
        if frame is None or frame[0]["type"] != "results":
            return None
        for detail in frame[0].get("details", ()):
            if "held" in detail:
                self._note_held(detail, frame[0].get("earlier", 0))
        return frame

    def _note_held(self, detail: Header, earlier_job: int) -> None:
        from ..._node.pickling import load_values  # not at the top, because it imports cloudpickle

        fields = {"job": earlier_job, "ordinal": detail["ordinal"], "values": detail["held"]}
        size = sum(each.get("size", 0) for each in detail["held"])
        detail["held"] = value = HeldValue(self._held, fields, size, load_values)
        future = self._connection.pending.get(detail["ordinal"])
        if earlier_job or (future and (self.fetches_all or future._needs_value())):
            self._held.expected[value] = None

    def _take(self, frame: _Frame) -> bool:
        """Returns False at the end. The frame is not kept while the next frame is awaited."""
        if frame is None:
            return False
        from .outcomes import settle_frame  # not at the top, because it imports cloudpickle

        header, body = frame
        if self._held.expected:
            self._read_ahead()
        if self.before_settling:
            if "details" in header:
                header["details"] = list(filter(self._add_values, header["details"]))
            self.before_settling(header, body)
        if "earlier" in header:
            return True
        self.running = header["running_count"]
        for detail in header.get("details", ()):
            forget_sent_values = detail.get("refused") and self.on_refused_value()
            if forget_sent_values:
                forget_sent_values()
        settle_frame(self._connection, header, body, self._intake.refuse, self._held)
        return True

    def _read_ahead(self) -> None:
        """Reads the frames that have come, so that their values do not cost a round trip each."""
        ahead = self._ahead
        while len(ahead) < _FRAMES_AHEAD and (not ahead or ahead[-1]) and self._frames.has_more():
            ahead.append(self._receive())

    def _add_values(self, detail: Header) -> bool:
        """Puts a held value into its detail. Returns False if the executor has ended first."""
        value = detail.pop("held", None)
        try:
            if value:
                self._held.take_expected(value)
                detail["values"] = value.pickles()
        except TaskError as error:
            detail.update(state="failed", cause=error.cause, reason=error.reason)
        except ClusterError:
            return False
        return True
