"""Turns the results that the bridge sends into the values and exceptions of futures."""

from __future__ import annotations

import logging
import pickle
import subprocess
from typing import Any, Callable, Sequence

from ..._node.errors import Raised
from ..._node.exceptions import ActorError
from ..._node.pickling import RANK_MARK, Skipped, load_values, loads
from ..errors import DependencyError, InitializerError, TaskError, dependency_error
from ..future import Future, known_failure, original_of
from .bridge import Header
from .connection import Connection
from .held import HeldValue, HeldValues, Pickles, outcome_of
from .logs import deliver

# As with subprocess.run, a command that ends with one of these causes has a result.
_COMMAND_ENDINGS = ("exited", "aborted")

_log = logging.getLogger("sortie")


def settle_frame(
    connection: Connection,
    header: Header,
    body: bytes,
    on_broken: Callable[[InitializerError], None],
    held: HeldValues,
) -> None:
    """Settles the futures of one frame, and removes them from the pending futures.

    `on_broken` is called if the executor's initializer has raised an exception.
    """
    pending, drops = connection.pending, connection.outbox.drops
    for ordinal in header.get("running", ()):
        if ordinal in pending:
            pending[ordinal]._set_running()

    for record in header.get("records", ()):
        deliver(record)

    with drops.lock:
        futures = [pending.pop(ordinal, None) for ordinal in header.get("ordinals", ())]
    end = 0
    for future, size in zip(futures, header.get("sizes", ())):
        start, end = end, end + size
        if future is not None:
            _settle_value(future, body[start:end])

    for detail in header.get("details", ()):
        future = pending.get(detail["ordinal"])
        if future is not None:
            future = original_of(future)
            if detail.get("blobs"):
                drops.note_large_value(future)
            _settle_in_detail(future, detail, on_broken, held)
            # The future leaves `pending` only now. Otherwise the job could close, and remove the
            # files of the value, while they are being read.
            with drops.lock:
                del pending[detail["ordinal"]]
        elif "held" in detail:  # the call has run again, only to make its lost value
            held.expected.pop(detail["held"], None)


def _settle_in_detail(
    future: Future[Any],
    detail: Header,
    on_broken: Callable[[InitializerError], None],
    held: HeldValues,
) -> None:
    (stdout, stderr), values = detail["output"], detail["values"]
    future.stdout, future.stderr = stdout.decode(errors="replace"), stderr.decode(errors="replace")
    inputs = future._awaited
    future._awaited, future._parts = (), None
    if detail["state"] == "canceled" and future._cancel_asked:
        guarded(future._set_cancelled)
    elif "held" in detail:
        _settle_held(future, detail["held"], held)
    elif detail["state"] == "done" and values:
        _set_outcome(future, *outcome_of(lambda: _load_stored(values, held)))
    elif detail["state"] == "done" and detail["reason"] and not future._command:
        # The call has no value: it was skipped, or it is a service that was stopped.
        guarded(future.set_result, Skipped() if detail.get("skipped") else None)
    elif detail["state"] == "done" or (future._command and detail["cause"] in _COMMAND_ENDINGS):
        # The output may be the result, so bytes that are not UTF-8 must survive. Output that is all
        # ASCII needs no second copy.
        text = future.stdout if stdout.isascii() else stdout.decode(errors="surrogateescape")
        process = subprocess.CompletedProcess(
            future._command or "", detail["exit_code"], text, future.stderr
        )
        guarded(future.set_result, process)
    else:
        if detail["cause"] == "raised" and values:
            error = _raised(future, Raised(*pickle.loads(values[0][0])), on_broken)
        else:
            needed = filter(None, (each._task() for each in future._handles))
            error = _task_failure(detail, [*inputs, *needed], future.stderr)
        if isinstance(error, (ActorError, DependencyError)):
            for handle in future._handles:
                handle._note_failed_call()
        guarded(future.set_exception, error)


def _settle_value(future: Future[Any], data: bytes) -> None:
    """Unpickles a single small value."""
    if future._awaited or future._parts:
        future._awaited, future._parts = (), None
    try:
        value = [loads(data)] if data.endswith(RANK_MARK) else loads(data)
    except BaseException as error:
        guarded(future.set_exception, error)
    else:
        guarded(future._set_value, value)


def _settle_held(future: Future[Any], value: HeldValue, held: HeldValues) -> None:
    held.add(future)
    if held.take_expected(value) or not future._set_held(value):
        _set_outcome(future, *outcome_of(value.new_copy))


def _load_stored(values: Pickles, held: HeldValues) -> object:
    try:
        with held.reading(values):
            return load_values(values)
    except OSError as error:
        if error.filename not in list(values):
            raise
        reason = (
            f"the call ended, but its value could not be read: {error}; "
            "if a purge has removed it, submit the call again"
        )
        raise TaskError(reason, "lost", 0) from None


def _set_outcome(future: Future[Any], value: object, error: BaseException | None) -> None:
    if error is None:
        guarded(future._set_value, value)
    else:
        guarded(future.set_exception, error)


def guarded(settle: Callable[..., None], *outcome: object) -> None:
    """Settles a future, and logs any exception so that the thread goes on.

    A done callback may raise SystemExit, and the user may have settled the future already.
    """
    try:
        settle(*outcome)
    except BaseException:
        _log.exception("exception while settling a future")


def _task_failure(detail: Header, inputs: Sequence[Future[Any]], stderr: str) -> BaseException:
    if detail["state"] == "canceled":
        for failure in map(known_failure, inputs):
            if failure is not None:
                return dependency_error(failure)
    cause = "canceled" if detail["state"] == "canceled" else detail["cause"] or "not_started"
    exit_code = detail["exit_code"] if detail["cause"] else None
    return TaskError(detail["reason"] or f"the task ended: {cause}", cause, exit_code, stderr)


def _raised(
    future: Future[Any], raised: Raised, on_broken: Callable[[InitializerError], None]
) -> BaseException:
    error = raised.rebuild()
    if raised.results:
        try:
            future._chunk_results = loads(raised.results)
        except BaseException as load_error:
            return load_error
    if raised.in_initializer:
        broken = InitializerError(f"the initializer raised {raised.summary}")
        broken.__cause__ = error
        on_broken(broken)
        return broken
    return error
