"""Answers a call from an earlier call, waits for that call, or sends the call to the cluster.

A call is held while its earlier task still runs, and while a call whose value it takes is held. If
that task then fails, the call runs again like any call that failed in an earlier run.
"""

from __future__ import annotations

import collections
import enum
import functools
import itertools
import operator
import os
import subprocess
import threading
import weakref
from typing import Any, Callable, Iterable, Sequence

from ..._node.pickling import Pickler, Skipped, class_id, load_values, script_classes
from ..._pickle.digest.calls import joined
from ..errors import dependency_error
from ..future import Future, known_failure
from ..job.intake import Intake
from ..job.outbox import Step
from ..job.outcomes import guarded
from . import files
from .history import Function, Result, Run, Task

#: Returns the arguments for `Intake.submit`, or else a failed future and no step.
Prepare = Callable[..., "tuple[Future[Any], Step | None, bytes]"]

_class_ids: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()


class _State(enum.Enum):
    HELD = enum.auto()
    DECIDING = enum.auto()  # one thread has taken the call, and will answer or send it
    DECIDED = enum.auto()


class Call:
    """A call of this run. Its future holds it, so it must not hold its future once decided."""

    def __init__(
        self, key: str, function: Function, inputs: list[Call], classes: list[type]
    ) -> None:
        self.key, self.function, self.inputs = key, function, inputs
        #: The script's classes, of which the call's value may be an instance.
        self.classes: list[type] = list(
            dict.fromkeys(classes + [cls for each in inputs for cls in each.classes])
        )
        self.reads: Sequence[str] = ()
        self.creates: Sequence[str] = ()
        self.stamp = ""
        self.named: Sequence[Sequence[object]] = ()
        #: The task of an earlier run that has the same key.
        self.earlier: Task | None = None
        #: The execution that gives the call its value, once that is decided.
        self.run: Run | None = None
        self.state = _State.DECIDED
        self.dependents: list[Call] = []
        self.prepared: tuple[Future[Any], Step, bytes] | None = None
        #: A task of this job that returns the saved value, for held calls that take that value.
        self.copy: Future[Any] | None = None

    def input_ids(self) -> list[str]:
        return [each.run.id if each.run else "" for each in self.inputs]

    def can_use(self) -> Task | None:
        """Returns the earlier task, unless the call would now get other inputs."""
        task = self.earlier
        is_same = task and list(task.run.inputs) == self.input_ids()
        return task if is_same else None

    def is_decided(self) -> bool:
        return self.state is _State.DECIDED

    def must_wait(self) -> bool:
        if not all(each.is_decided() for each in self.inputs):
            return True
        task = self.can_use()
        return bool(task and task.is_running)


class Decisions:
    """Decides about the calls of one job. No future is settled while the lock is held."""

    def __init__(
        self, intake: Intake, prepare_copy: Prepare, on_changed_files: Callable[[Function], None]
    ) -> None:
        self._intake = intake
        self._prepare_copy = prepare_copy
        self._on_changed_files = on_changed_files
        self._lock = threading.RLock()
        self._held: dict[str, Call] = {}
        self._run_ids = map(f"{os.urandom(8).hex()}.{{}}".format, itertools.count())

    def submit(self, call: Call, future: Future[Any], prepare: Prepare) -> Future[Any]:
        """`prepare` pickles the call for this future. A saved result makes that needless."""
        self._intake.check_open()
        must_wait = call.must_wait()
        if not must_wait and self._answer(call, future):
            future._call = call
            return future
        future, step, data = prepare()
        if step is None:
            return future
        future._call = call
        if not must_wait:
            if self._start_run(call, future):
                self._intake.submit(future, step, data)
            return future
        self._intake.expect(future)
        with self._lock:
            call.state, call.prepared = _State.HELD, (future, step, data)
            self._held[call.key] = call
            for each in call.inputs:
                if not each.is_decided():
                    each.dependents.append(call)
        self._advance([call])
        return future

    def note_ended(self, tasks: Iterable[Task]) -> None:
        """Goes on with the calls that have waited for these earlier tasks."""
        with self._lock:
            calls = [self._held[task.run.key] for task in tasks if task.run.key in self._held]
        self._advance(calls)

    def held(self) -> list[Future[Any]]:
        with self._lock:
            return [call.prepared[0] for call in self._held.values() if call.prepared]

    def is_needed(self, task: Task) -> bool:
        return task.run.key in self._held

    def cancel(self, futures: Iterable[Future[Any]], unstarted: bool) -> list[Task]:
        """Cancels the held calls among these. Returns the earlier tasks that must be ended."""
        canceled, running = [], []
        with self._lock:
            for future in futures:
                call = future._call
                if call is None or call.is_decided() or (unstarted and future.running()):
                    continue
                future._cancel_asked = True
                canceled.append(call)
                if call.earlier and call.earlier.is_running:
                    running.append(call.earlier)
        self._advance(canceled)
        return running

    def _advance(self, calls: list[Call]) -> None:
        waiting = collections.deque(calls)
        while waiting:
            call = waiting.popleft()
            with self._lock:
                if call.state is not _State.HELD or call.prepared is None:
                    continue
                future, step, data = call.prepared
                if call.must_wait() and not future._cancel_asked:
                    if all(each.is_decided() for each in call.inputs):
                        future._set_running()
                    continue
                call.state, call.prepared = _State.DECIDING, None
            is_sent = False
            if future._cancel_asked:
                guarded(future._set_cancelled)
            elif not self._answer(call, future):
                is_sent = self._start_run(call, future)
            self._intake.deliver(future, (step, data) if is_sent else None)
            with self._lock:
                call.state = _State.DECIDED
                del self._held[call.key]
                waiting += call.dependents
                call.dependents = []
            if is_sent and future._cancel_asked:  # that came while the call was being sent
                future._job.cancel([future], unstarted=not future.running(), wait=False)

    def _answer(self, call: Call, future: Future[Any]) -> bool:
        """Gives a future the saved result, if there is one that still holds."""
        task = call.can_use()
        if task is None or task.result is None:
            return False
        is_same = task.result.stamp == files.stamp([*call.reads, *call.creates])
        if not (is_same and files.all_exist(call.creates)):
            self._on_changed_files(call.function)
            return False
        script_classes.update(pair for pair in zip(task.run.classes, call.classes) if pair[0])
        try:
            value, future.stdout, future.stderr = _load(task.result, future._command)
        except Exception:  # the file is damaged, or a library can no longer read its own pickle
            return False
        call.run = task.run
        future._saved_value = functools.partial(_load_value, task.result)
        future._inputs, future._parts = (), None
        guarded(future._set_value, value)
        return True

    def _start_run(self, call: Call, future: Future[Any]) -> bool:
        """Makes a call ready to be sent. Returns False if it has failed for lack of an input."""
        inputs = [self._as_task(each) for each in future._inputs]
        for failure in filter(None, map(known_failure, inputs)):
            future._inputs, future._parts = (), None
            guarded(future.set_exception, dependency_error(failure))
            return False
        future._inputs = inputs
        if future._digest and call.inputs:  # the server does not know where a saved value is from
            future._digest = joined([(future._digest, call.input_ids())])
        call.run = Run(
            key=call.key,
            id=next(self._run_ids),
            function=call.function.digest,
            inputs=call.input_ids(),
            classes=list(map(_id_of, call.classes)),
            reads=call.reads,
            creates=call.creates,
            stamp=call.stamp,
            named=call.named,
        )
        return True

    def _as_task(self, future: Future[Any]) -> Future[Any]:
        """Returns a future that is a task of this job, and that has the same value.

        A held call was pickled with a placeholder for the value, which only a task can fill.
        """
        call: Call | None = future._call
        if call is None or future._saved_value is None:
            return future
        if call.copy is None:
            copy, step, data = self._prepare_copy(operator.getitem, ([future], 0), {}, 0)
            if step:
                self._intake.deliver(copy, (step, data))
            call.copy = copy
        return call.copy


def _load(result: Result, command: str | Sequence[str] | None) -> tuple[object, str, str]:
    """Returns a saved value, with what its task printed."""
    (stdout, _), (stderr, _), *values = result.body.read(result.sizes)
    value: object
    if command:
        text = stdout.decode(errors="surrogateescape")
        value = subprocess.CompletedProcess(command, 0, text, stderr.decode(errors="replace"))
    else:
        value = Skipped() if result.is_skipped else load_values(values)
    return value, stdout.decode(errors="replace"), stderr.decode(errors="replace")


def _load_value(result: Result) -> object:
    return _load(result, None)[0]


def _id_of(cls: type) -> str:
    """Returns the id by which results of this run refer to a class, or "" if it cannot be sent."""
    if cls not in _class_ids:
        try:
            _class_ids[cls] = class_id(Pickler().reduce_class(cls))
        except Exception:
            return ""
    return _class_ids[cls]
