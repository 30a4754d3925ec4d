"""Turns the results that the bridge sends into the values and exceptions of futures."""

from __future__ import annotations

import contextlib
import logging
import pickle
import subprocess
from typing import Any, Callable, Sequence

from ..._node.errors import Raised
from ..._node.large import Value
from ..._node.pickling import RANK_MARK, Skipped, load_values, loads
from ..errors import InitializerError, TaskError, dependency_error
from ..future import Future, failure_of
from .bridge import Header
from .logs import deliver
from .slow_files import SlowFiles

# As with subprocess.run, a command that ends with one of these causes has a result.
_COMMAND_ENDINGS = ("exited", "aborted")

_log = logging.getLogger("sortie")


def settle_frame(
    pending: dict[int, Future[Any]],
    header: Header,
    body: bytes,
    on_broken: Callable[[InitializerError], None],
    files: SlowFiles,
) -> None:
    """Settles the futures of one frame, and removes them from `pending`.

    `on_broken` is called if the executor's initializer has raised an exception.
    """
    for ordinal in header.get("running", ()):
        if ordinal in pending:
            pending[ordinal]._set_running()

    for record in header.get("records", ()):
        deliver(record)

    end = 0
    for ordinal, size in zip(header.get("ordinals", ()), header.get("sizes", ())):
        start, end = end, end + size
        future = pending.pop(ordinal, None)
        if future is not None:
            _settle_values(future, body[start:end])

    for detail in header.get("details", ()):
        future = pending.get(detail["ordinal"])
        if future is not None:
            _settle_in_detail(future, detail, on_broken, files)
            # The future leaves `pending` only now. Otherwise the job could close, and remove the
            # files of the value, while they are being read.
            del pending[detail["ordinal"]]


def _settle_in_detail(
    future: Future[Any],
    detail: Header,
    on_broken: Callable[[InitializerError], None],
    files: SlowFiles,
) -> None:
    (stdout, stderr), values = detail["output"], detail["values"]
    future.stdout, future.stderr = stdout.decode(errors="replace"), stderr.decode(errors="replace")
    inputs = [claim.future for claim in future._claims]
    future._claims, future._parts = (), None
    if detail["state"] == "canceled" and future._cancel_asked:
        guarded(future._set_cancelled)
    elif detail["state"] == "done" and values:
        _settle_values(future, values, files if "files" in detail else None)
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
            error = _task_failure(detail, inputs, future.stderr)
        guarded(future.set_exception, error)


def _settle_values(
    future: Future[Any], values: Sequence[Value | str] | bytes, files: SlowFiles | None = None
) -> None:
    """Unpickles a call's value. Plain bytes are the pickle of a single small value."""
    if future._claims or future._parts:
        future._claims, future._parts = (), None
    try:
        if not isinstance(values, bytes):
            with files.watch("reading a result") if files else contextlib.nullcontext():
                value = load_values(values)
        elif values.endswith(RANK_MARK):
            value = [loads(values)]
        else:
            value = loads(values)
    except BaseException as error:
        if isinstance(error, OSError) and error.filename in list(values):
            reason = (
                f"the call ended, but its value could not be read: {error}; "
                "if a purge has removed it, submit the call again"
            )
            error = TaskError(reason, "lost", 0)
        guarded(future.set_exception, error)
    else:
        guarded(future._set_value, value)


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
        for failure in map(failure_of, inputs):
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
