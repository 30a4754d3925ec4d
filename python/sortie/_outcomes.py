"""Turns the results that the bridge sends into the values and exceptions of futures."""

from __future__ import annotations

import contextlib
import logging
import pickle
import subprocess
from typing import Any, Callable, Sequence

from ._bridge import Header
from ._errors import InitializerError, RemoteError, TaskError, dependency_error
from ._future import Future, failure_of
from ._logs import deliver
from ._node.errors import Raised
from ._node.large import Value
from ._node.pickling import RANK_MARK, Skipped, load_values, loads
from ._slow_files import SlowFiles

# As with subprocess.run, a command that fails by itself gives a result.
_COMMAND_ENDINGS = ("exited", "aborted")

_log = logging.getLogger("sortie")


def settle_frame(
    pending: dict[int, Future[Any]],
    header: Header,
    body: bytes,
    on_broken: Callable[[InitializerError], None],
    files: SlowFiles,
) -> None:
    """Removes the frame's futures from pending, and settles them."""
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
            del pending[detail["ordinal"]]  # no sooner, or the job could close and remove its files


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
        _guarded(future._set_cancelled)
    elif detail["state"] == "done" and values:
        _settle_values(future, values, files if "files" in detail else None)
    elif detail["state"] == "done" and detail["reason"] and not future._command:
        # It has no value, as it was skipped or is a service that was stopped.
        _guarded(future.set_result, Skipped() if detail.get("skipped") else None)
    elif detail["state"] == "done" or (future._command and detail["cause"] in _COMMAND_ENDINGS):
        # This may be a result, so bytes that are not UTF-8 must survive. ASCII needs no copy.
        text = future.stdout if stdout.isascii() else stdout.decode(errors="surrogateescape")
        process = subprocess.CompletedProcess(
            future._command or "", detail["exit_code"], text, future.stderr
        )
        _guarded(future.set_result, process)
    else:
        if detail["cause"] == "raised" and values:
            error = _raised(future, Raised(*pickle.loads(values[0][0])), on_broken)
        else:
            error = _task_failure(detail, inputs, future.stderr)
        _guarded(future.set_exception, error)


def _settle_values(
    future: Future[Any], values: Sequence[Value | str] | bytes, files: SlowFiles | None = None
) -> None:
    """Bytes are the small pickle of a call that has no other value."""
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
        _guarded(future.set_exception, error)
    else:
        _guarded(future._set_value, value)


def _guarded(settle: Callable[..., None], *outcome: object) -> None:
    """Keeps the thread alive through a callback's SystemExit, or a future that a user settled."""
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
    error: BaseException
    try:
        if raised.exception is None:
            raise pickle.PicklingError("its class cannot be pickled")
        error = loads(raised.exception)
    except BaseException as obstacle:
        error = RemoteError(f"{raised.summary} (this exception could not be rebuilt: {obstacle})")
    # Not by assignment, which a frozen dataclass refuses.
    object.__setattr__(error, "__cause__", _remote_traceback(f'\n"""\n{raised.traceback}"""'))

    if raised.results:
        try:
            future._chunk_results = loads(raised.results)
        except BaseException as obstacle:
            return obstacle
    if raised.in_initializer:
        broken = InitializerError(f"the initializer raised {raised.summary}")
        broken.__cause__ = error
        on_broken(broken)
        return broken
    return error


def _remote_traceback(text: str) -> BaseException:
    try:
        # The class that ProcessPoolExecutor uses, because tools look for it.
        from concurrent.futures.process import _RemoteTraceback
    except RuntimeError:  # that module cannot be imported once Python is exiting
        return RemoteError(text)
    return _RemoteTraceback(text)  # type: ignore[arg-type]
