"""The script's side of streams: it starts their tasks, and sees to it that those tasks end."""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import os
import queue
import sys
import threading
import time
import weakref
from typing import Any, Callable, Sequence, TypeVar

from .._node import payload, sockets
from .._node.exceptions import StreamError
from .._node.streams import STOP
from .._node.streams.reader import Reader, Stream
from .calls.calls import Calls
from .errors import dependency_error
from .future import Future, failure_of
from .job.connection import start_thread
from .job.job import Job
from .job.sockets import address_of
from .options import Options

T = TypeVar("T")

#: How long a generator has to reach its next `yield` once its stream is closed.
STOP_SECONDS = 5.0
_PROBE_SECONDS = 1.0

_NOWHERE = sockets.Address(0, 0, "", "")
_REFUSED_OPTIONS = {
    "ranks": "a stream has one generator, and an MPI call would run one in each rank",
    "service": "a service is started again whenever it ends",
    "creates": "a call that is up to date is skipped, and would yield nothing",
}


class Streams:
    """The streams of one job."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._stopper: _Stopper | None = None
        self._open: weakref.WeakSet[_ScriptReader] = weakref.WeakSet()
        # Reentrant, because the garbage collector may close a job at any point of any thread.
        self._lock = threading.RLock()

    def start(
        self, options: Options, function: Any, args: Any, kwargs: dict[str, Any], owner: object
    ) -> Stream[Any]:
        """The stream keeps `owner` alive, because the job closes when that is freed."""
        for flag, reason in _REFUSED_OPTIONS.items():
            if getattr(options, flag):
                raise ValueError(f"a stream cannot have the option {flag}, because {reason}")
        job = self._calls.job
        future = self._calls.submit(options, function, args, kwargs, payload.STREAM)
        future._is_stream = True
        with self._lock:
            if self._stopper is None:
                self._stopper = _Stopper(job)
                job.on_close.append(self._close_unread)
        reader = _ScriptReader(job, future, self._stopper)
        with self._lock:
            self._open.add(reader)
        if not job.intake.is_open():  # another thread has shut the executor down meanwhile
            self._close_unread()
        return ScriptStream(reader, owner)

    def _close_unread(self) -> None:
        """A generator may be endless, so a shutdown cannot wait for the script to read it all."""
        with self._lock:
            readers = [reader for reader in self._open if not reader.is_passed_on]
        for reader in readers:
            reader.end(
                StreamError(
                    "the executor was shut down before this stream had been read to its end; "
                    "read the stream inside the `with` block"
                )
            )


class ScriptStream(Stream[T]):
    """A stream in the script that has made it."""

    _reader: _ScriptReader

    def __init__(self, reader: _ScriptReader, owner: object) -> None:
        super().__init__(reader, os.urandom(16), reader.future._classes)
        self.future = reader.future
        self._owner = owner

    def _passed_to(self, future: Future[Any]) -> None:
        self._reader.pass_to(future)

    def __del__(self) -> None:
        if not self._reader.is_passed_on:
            self.close()

    def __reduce__(self) -> Any:
        if self._reader.early_failure:
            raise dependency_error(self._reader.early_failure)
        return super().__reduce__()


class _ScriptReader(Reader):
    """Has the task's future, and so knows more of how the task has ended than a call's reader."""

    _lend_after = None  # a script has no cores

    def __init__(self, job: Job, future: Future[Any], stopper: _Stopper) -> None:
        self.future = future
        self.is_passed_on = False
        self._stopper = stopper
        self._lock = threading.Lock()
        #: Why the call got no task, as when it could not be pickled.
        self.early_failure: BaseException | None = None
        try:
            address = address_of(job, future)
        except RuntimeError as error:
            address, self.early_failure = _NOWHERE, failure_of(future) or error
        super().__init__(address)
        if self.early_failure:
            self.end(self.early_failure)

    def pass_to(self, call: Future[Any]) -> None:
        with self._lock:
            if self.is_passed_on or self.has_begun:
                raise StreamError(
                    "a stream can be read only once, and this one has a reader already; "
                    "make a new stream for each reader"
                )
            self.is_passed_on = True
        at_end: Any = _AtEnd(lambda: self._stopper.stop(self, was_told=False))
        with call._condition:
            call._waiters.append(at_end)
        if call.done():
            at_end.add_result(call)

    def read(self) -> list[object]:
        if self.is_passed_on:
            raise StreamError(
                "a stream can be read only once, and this one has been passed to a call; "
                "make a new stream for each reader"
            )
        return super().read()

    def after_end(self, was_told: bool) -> None:
        self._stopper.stop(self, was_told)

    def explain(self, gone: sockets.Gone) -> BaseException:
        if gone.state in ("failed", "canceled"):
            concurrent.futures.wait([self.future], STOP_SECONDS)
        failure = None if self.future.cancelled() else failure_of(self.future)
        return failure or super().explain(gone)


class _AtEnd:
    """Waits for a future as `wait` does. A done callback would make the script fetch its value."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action

    def add_result(self, _: object) -> None:
        self._action()

    add_exception = add_cancelled = add_result


class _Stopper:
    """Ends the tasks of closed streams, on a thread of its own.

    A stream may be closed by the garbage collector, in a done callback or at exit, none of which
    can wait or start a thread.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._requests: queue.SimpleQueue[tuple[_ScriptReader, bool] | None] = queue.SimpleQueue()
        #: The tasks that have been asked to end, and when each is killed.
        self._asked: collections.deque[tuple[float, _ScriptReader]] = collections.deque()
        job.ended.add_done_callback(lambda _: self._requests.put(None))
        start_thread("streams", self._run)

    def stop(self, reader: _ScriptReader, was_told: bool) -> None:
        """`was_told` says that the generator has been sent a STOP already."""
        if not reader.future.done():
            self._requests.put((reader, was_told))

    def _run(self) -> None:
        while not self._job.ended.done():
            self._ask(self._take_requests())
            while self._asked and self._asked[0][0] <= time.monotonic():
                self._kill(self._asked.popleft()[1])

    def _kill(self, reader: _ScriptReader) -> None:
        """Spares a task that is in its generator's `finally`, or is sending its output files."""
        if reader.future.done():
            return
        if not _send_stop(reader.address, _PROBE_SECONDS):
            self._asked.append((time.monotonic() + STOP_SECONDS, reader))
        elif not reader.future.done():
            print(
                f"sortie: task {reader.address.ordinal} of job {reader.address.job} is killed "
                "without running its `finally` blocks, because its stream was closed and "
                "its generator has not reached a `yield`",
                file=sys.stderr,
            )
            self._cancel([reader.future], unstarted=False)

    def _take_requests(self) -> list[tuple[_ScriptReader, bool]]:
        """Waits until there is a request, or until a task is to be killed."""
        requests = []
        seconds = max(self._asked[0][0] - time.monotonic(), 0) if self._asked else None
        with contextlib.suppress(queue.Empty):
            requests.append(self._requests.get(timeout=seconds))
            while True:
                requests.append(self._requests.get_nowait())
        return list(filter(None, requests))

    def _ask(self, requests: list[tuple[_ScriptReader, bool]]) -> None:
        self._cancel([reader.future for reader, told in requests if not told], unstarted=True)
        deadline = time.monotonic() + STOP_SECONDS
        for reader, was_told in requests:
            if not was_told and not reader.future.done():
                _send_stop(reader.address, max(deadline - time.monotonic(), 0))
            self._asked.append((time.monotonic() + STOP_SECONDS, reader))

    def _cancel(self, futures: Sequence[Future[Any]], unstarted: bool) -> None:
        unfinished = [future for future in futures if not future.done()]
        if unfinished:
            self._job.cancel(unfinished, unstarted, wait=unstarted)


def _send_stop(address: sockets.Address, seconds: float) -> bool:
    """Returns False for a task that runs but does not listen, as after its generator's end."""
    try:
        with sockets.connect(address, timeout=seconds, wait=False) as channel:
            channel.send(STOP)
    except TimeoutError:
        return False
    except (sockets.Gone, sockets.NotRunning, sockets.Closed, OSError):
        pass
    return True
