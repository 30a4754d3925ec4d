"""One caller's calls to one actor, in order, over as many connections as it takes."""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import copy
import logging
import os
import pickle
import threading
import time
from typing import Any, Callable, NamedTuple, Sequence

from .. import sockets
from ..errors import Raised
from ..exceptions import ActorError
from ..pickling import PROTOCOL, Unpickler, loads
from . import messages
from .futures import Failure, Failures, MethodFuture
from .messages import Body, Sender, size_of, start_thread

#: A caller waits while it has this many unanswered calls to an actor, or calls of this size.
MOST_CALLS, MOST_BYTES = 4096, 64 << 20
# The pause after a broken connection, so that one which breaks at once is not dialed in a spin.
_RETRY_SECONDS = 0.05
# How long the error of a call waits for the details of how its actor's task has failed.
_CAUSE_SECONDS = 5.0
# A connection that no task needs is closed after this long, as it costs the actor a thread.
_IDLE_SECONDS = 10.0

_log = logging.getLogger("sortie")


class Target(NamedTuple):
    """An actor, as all its handles know it."""

    address: sockets.Address
    token: bytes
    #: The name of its class.
    name: str


class Call(NamedTuple):
    method: str
    body: Body
    future: MethodFuture
    #: The futures among its arguments.
    inputs: Sequence[concurrent.futures.Future[Any]] = ()


class Position(NamedTuple):
    """What a later process needs to go on where a connection has ended."""

    id: bytes
    connections: int
    #: The number of the first unanswered call.
    first: int


class Connection:
    """Any thread may add a call. A thread of its own connects, and reads the replies.

    Calls first wait for the futures among their arguments, then get their numbers, and are then
    unanswered until their replies come.
    """

    def __init__(
        self,
        target: Target,
        failures: Failures,
        pickle_input: Callable[[MethodFuture, concurrent.futures.Future[Any]], bytes],
        is_actor: bool,
        is_needed: Callable[[], bool] | None = None,
    ) -> None:
        """Without `is_needed`, the connection stays open for as long as the actor lives."""
        self.target = target
        #: How many calls have been added, and how many of those have been settled.
        self.added = self.settled = 0
        #: The future of the actor's task, in the script that has made the actor.
        self.task: concurrent.futures.Future[Any] | None = None
        #: Whether a task that takes the actor has failed in a way that tells of the actor's end.
        self.has_failed_a_task = False
        #: What the actor has last said that it waits for.
        self.waits: messages.Waits = ()
        self._is_needed = is_needed
        self._failures = failures
        self._pickle_input = pickle_input
        self._is_actor = is_actor
        self._id = os.urandom(16)
        self._connections = 0
        self._lock = threading.RLock()
        self._progress = threading.Condition(self._lock)
        self._sleepers = 0
        self._waiting: collections.deque[Call] = collections.deque()
        self._unanswered: collections.deque[Call] = collections.deque()
        self._first = 0  # the number of the first unanswered call
        self._bytes = 0
        self._sender: Sender | None = None
        self._is_reading = False
        self._end: Failure | None = None

    def add(self, call: Call, may_wait: bool) -> None:
        """Raises ActorError if the actor is known to have ended."""
        with self._lock:
            if may_wait and not self._has_room():
                self._wait_until(self._has_room)
            if self._end:
                self._end.is_seen = True
                raise copy.copy(self._end.error) from self._end.error.__cause__
            if call.inputs or self._waiting:
                self._waiting.append(call)
                if len(self._waiting) == 1:
                    start_thread(self._feed)
            else:
                self._unanswered.append(call)
            self.added += 1
            self._bytes += size_of(call.body[1], call.body[2])
            if not self._waiting:
                self._send_last()

    def has_ended(self) -> bool:
        return self._end is not None

    def _has_room(self) -> bool:
        return self.added - self.settled < MOST_CALLS and self._bytes < MOST_BYTES

    def finish(self) -> None:
        """Waits until every call is settled, and lets the actor drop its replies."""
        with self._lock:
            self._wait_until(lambda: self.settled >= self.added)
            if self._sender:
                self._sender.send(messages.ACK, self._first)

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        self._sleepers += 1
        try:
            self._progress.wait_for(condition)
        finally:
            self._sleepers -= 1

    def _note_settled(self, call: Call) -> None:
        with self._lock:
            self.settled += 1
            self._bytes -= size_of(call.body[1], call.body[2])
            if self._sleepers:
                self._progress.notify_all()

    def _send_last(self) -> None:
        """Sends the last of the unanswered calls. It needs the lock."""
        if self._sender:
            kind, data, buffers = self._unanswered[-1].body
            self._sender.send(kind, self._first + len(self._unanswered) - 1, data, buffers)
        elif not self._is_reading:
            start_thread(self._read)
            self._is_reading = True

    def _feed(self) -> None:
        """Sends the waiting calls, each once its futures have their values."""
        has_more = True
        while has_more:
            with self._lock:
                if not self._waiting:  # they have been saved
                    return
                call = self._waiting[0]
            body, failure = call.body, self._end
            try:
                if call.inputs and not failure:
                    values = [self._pickle_input(call.future, each) for each in call.inputs]
                    data = pickle.dumps((body[1], values), PROTOCOL)
                    body = messages.CALL_WITH_INPUTS, data, body[2]
            except BaseException as error:
                failure = Failure(self._name(call), error)
            with self._lock:
                if not self._waiting:
                    return
                self._waiting.popleft()
                has_more = bool(self._waiting)
                failure = failure or self._end
                if not failure:
                    self._bytes += len(body[1]) - len(call.body[1])
                    self._unanswered.append(Call(call.method, body, call.future))
                    self._send_last()
                self._progress.notify_all()
            if failure:
                self._fail(call, failure)
            elif has_more:
                self._await_small_backlog()

    def _await_small_backlog(self) -> None:
        """The values of futures were not counted when their calls were added."""
        with self._lock:
            self._wait_until(lambda: self._bytes < MOST_BYTES or not self._unanswered)

    def _read(self) -> None:
        """Runs for as long as there is a connection, or a call that needs one."""
        try:
            while True:
                with sockets.connect(self.target.address) as channel:
                    self._greet(Sender(channel))
                    with contextlib.suppress(sockets.Closed):
                        self._read_replies(channel)
                with self._lock:
                    self._sender = None
                    self._is_reading = bool(self._unanswered)
                    if not self._is_reading:
                        return
                time.sleep(_RETRY_SECONDS)
        except sockets.Gone as gone:
            self.end(f"has ended: {gone}", self._cause())
        except BaseException as error:
            self.end(f"cannot be reached from here: {error}", error)

    def _cause(self) -> BaseException | None:
        if self.task is None or concurrent.futures.wait([self.task], _CAUSE_SECONDS).not_done:
            return None
        return None if self.task.cancelled() else self.task.exception()

    def _greet(self, sender: Sender) -> None:
        with self._lock:
            if self._end:
                raise self._end.error
            deadline = messages.deadline() if self._is_actor else None
            hello = messages.Hello(self.target.token, self._id, self._connections, deadline)
            self._connections += 1
            sender.send(messages.HELLO, self._first, pickle.dumps(tuple(hello), PROTOCOL))
            for number, call in enumerate(self._unanswered, self._first):
                sender.send(call.body[0], number, call.body[1], call.body[2])
            self._sender = sender

    def _read_replies(self, channel: Any) -> None:
        unacknowledged = 0
        while not self._is_needed or self._await_message(channel):
            kind, number, data, buffers = channel.receive()
            if kind == messages.WAITING:
                self.waits = pickle.loads(data)
                continue
            if kind == messages.REFUSED:
                raise ActorError(data.decode())
            unacknowledged += size_of(data, buffers)
            with self._lock:
                if self._sender is None or number != self._first:
                    raise ActorError("its replies are out of order")
                call = self._unanswered.popleft()
                self._first += 1
                if unacknowledged >= messages.ACK_BYTES:
                    unacknowledged = 0
                    self._sender.send(messages.ACK, self._first)
            self._settle(call, kind, data, buffers)
            del call, data, buffers  # they must not stay in memory until the next reply

    def _await_message(self, channel: Any) -> bool:
        """Returns False once the connection is idle. A later call then connects again."""
        while not channel.wait(_IDLE_SECONDS):
            if not self._unanswered and not (self._is_needed and self._is_needed()):
                return False
        return True

    def _settle(self, call: Call, kind: int, data: bytes, buffers: list[bytearray]) -> None:
        future = call.future
        try:
            if kind & messages.PRINTED:
                future.stdout, future.stderr, data = pickle.loads(data)
            if kind & ~messages.PRINTED == messages.RAISED:
                self._fail(call, Failure(self._name(call), Raised(*pickle.loads(data)).rebuild()))
                return
            value = Unpickler(data, buffers=buffers).load() if buffers else loads(data)
        except BaseException as error:
            self._fail(call, Failure(self._name(call), error))
            return
        _guarded(future.set_result, value)
        self._note_settled(call)

    def _fail(self, call: Call, failure: Failure) -> None:
        _guarded(self._failures.fail, call.future, failure)
        self._note_settled(call)

    def _name(self, call: Call) -> str:
        return f"a call of {self.target.name}.{call.method}"

    def end(self, what: str, cause: BaseException | None = None, is_expected: bool = False) -> None:
        """Fails the unanswered calls, and all later calls. The first reason counts.

        If the user has asked for the end, nobody need look at those failures.
        """
        address = self.target.address
        actor = f"the actor {self.target.name} (task {address.ordinal} of job {address.job})"
        error = ActorError(f"{actor} {what}")
        error.__cause__ = cause
        with self._lock:
            self._end = self._end or Failure(
                f"a call to {self.target.name}", error, is_of_one_call=False
            )
            failure = self._end
            failure.is_seen |= is_expected
            if self._sender:
                self._sender.channel.close()
            calls, self._sender = list(self._unanswered), None
            self._unanswered.clear()
        for call in calls:
            self._fail(call, failure)

    def is_end_known(self) -> bool:
        """Whether the user has asked for the actor's end, or has been told of it."""
        return self.has_failed_a_task or (self._end is not None and self._end.is_seen)

    def save(self) -> tuple[Position, list[Call]]:
        """Ends the connection. A later process can send the same calls, under the same numbers."""
        with self._lock:
            position = Position(self._id, self._connections, self._first)
            calls = [*self._unanswered, *self._waiting]
            self._unanswered.clear()
            self._waiting.clear()
            self.added -= len(calls)
            self.end("is no longer called from this process")
            # The replies that have been read are settled first, as any of them may be a failure.
            self._wait_until(lambda: self.settled >= self.added)
            return position, calls

    def restore(self, position: Position, calls: Sequence[Call]) -> None:
        with self._lock:  # or the actor's end could make `add` raise
            self._id, self._connections, self._first = position
            for call in calls:
                self.add(call, may_wait=False)


def _guarded(settle: Callable[..., None], *args: object) -> None:
    """A done callback may raise SystemExit, which must not end the thread that settles futures."""
    try:
        settle(*args)
    except BaseException:
        _log.exception("exception while settling a future")
