"""Holds a call back until the methods whose futures it takes have ended.

The server knows nothing of methods. So when a method has ended, a small task that returns the
method's value takes the place of its future, and the call is sent as any other. A call that takes
the future of a deferred call is deferred too.
"""

from __future__ import annotations

import concurrent.futures
import operator
import queue
import threading
import weakref
from typing import Any, Callable, Iterable, Tuple

from ..._node.actors.futures import MethodFuture
from ..errors import dependency_error
from ..future import Future, failure_of
from ..job.connection import start_thread
from ..job.job import Job
from ..job.outbox import Step
from ..job.outcomes import guarded
from ..options import Options

_Task = Tuple["Future[Any]", Step, bytes]


class _Deferred:
    def __init__(self, task: _Task) -> None:
        self.task = task
        #: How many of its inputs are known to be tasks of the job.
        self.position = 0
        #: Set by whoever sends, fails or cancels the call, so that only one of them does.
        self.is_taken = False
        #: Done once the call has been sent, or has ended without that.
        self.left: concurrent.futures.Future[None] = concurrent.futures.Future()


class DeferredCalls:
    """One thread decides about all the deferred calls of a job."""

    def __init__(self, job: Job, prepare: Callable[..., Any]) -> None:
        """`prepare` is `Calls.prepare`."""
        self._job = job
        self._prepare = prepare
        self._options = Options(0, {}, limit=0, ranks=False)
        self._lock = threading.RLock()
        self._deferred: dict[int, _Deferred] = {}  # by the id of the call's future
        self._due: queue.SimpleQueue[_Deferred | None] = queue.SimpleQueue()
        self._copies: weakref.WeakKeyDictionary[Any, Future[Any]] = weakref.WeakKeyDictionary()
        self._job.ended.add_done_callback(lambda _: self._due.put(None))
        start_thread("deferred", self._run)

    def defer(self, task: _Task) -> None:
        """Takes a call that has an input with no ordinal. It runs on the sending thread."""
        future = task[0]
        self._job.connection.pending[-id(future)] = future  # so the job does not end without it
        self._deferred[id(future)] = deferred = _Deferred(task)
        self._due.put(deferred)

    def cancel(self, futures: Iterable[Future[Any]] | None) -> None:
        """Cancels those of the futures that are deferred. None stands for all."""
        self._job.connection.flush()
        ids = list(self._deferred) if futures is None else map(id, futures)
        for deferred in filter(None, map(self._deferred.get, ids)):
            if self._take(deferred):
                guarded(deferred.task[0]._set_cancelled)
                self._leave(deferred)

    def _run(self) -> None:
        for deferred in iter(self._due.get, None):
            self._advance(deferred)
            del deferred  # its future must not stay in memory until the next call is due

    def _advance(self, deferred: _Deferred) -> None:
        """Goes through a call's inputs, up to the first one that it must wait for."""
        future = deferred.task[0]
        inputs: Any = future._inputs
        while deferred.position < len(inputs) and not deferred.is_taken:
            each = inputs[deferred.position]
            earlier = self._deferred.get(id(each))  # it leaves only once it has its ordinal
            awaited = earlier.left if earlier else each
            if each._ordinal >= 0:
                deferred.position += 1
            elif not awaited.done():
                awaited.add_done_callback(lambda _: self._due.put(deferred))
                return
            elif isinstance(each, MethodFuture) and not failure_of(each):
                inputs[deferred.position] = self._copy_of(each)
            elif self._take(deferred):
                future._inputs, future._parts = (), None
                failure = failure_of(each) or self._job.connection.why_gone()
                guarded(future.set_exception, dependency_error(failure))
                self._leave(deferred)
        with self._lock:  # a cancel that finds the call taken must come after it in the outbox
            if self._take(deferred):
                self._job.connection.outbox.put(deferred.task)
                self._leave(deferred)

    def _copy_of(self, method: MethodFuture) -> Future[Any]:
        """Returns a future that has the method's value, and that has been sent or is done."""
        if method not in self._copies:
            copy, step, data = self._prepare(self._options, operator.getitem, ([method], 0), {}, 0)
            if step:
                self._job.connection.outbox.put((copy, step, data))
                self._job.connection.flush()
            if copy._ordinal < 0 and not copy.done():
                copy.set_exception(self._job.connection.why_gone())
            self._copies[method] = copy
        return self._copies[method]

    def _take(self, deferred: _Deferred) -> bool:
        with self._lock:
            was_taken, deferred.is_taken = deferred.is_taken, True
        return not was_taken

    def _leave(self, deferred: _Deferred) -> None:
        def remove() -> None:
            future = deferred.task[0]
            self._job.connection.pending.pop(-id(future), None)
            del self._deferred[id(future)]
            deferred.left.set_result(None)
            self._job.intake.note_results()

        self._job.connection.outbox.put(remove)
