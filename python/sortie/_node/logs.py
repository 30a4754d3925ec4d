"""Sends a call's log records and warnings to the script. _client/job/logs.py is the other end."""

from __future__ import annotations

import contextlib
import logging
import os
import pickle
import sys
import warnings
from typing import Any, Callable, Iterator

from . import scratch
from .pickling import PROTOCOL, SCALARS, fingerprint
from .results import dump_result

LOGGING, LOGURU, WARNING = "logging", "loguru", "warning"

_MAX_INLINE_BYTES = 30 << 10
# No record has this level. A logger caches whether it is enabled, until any level changes.
_UNUSED_LEVEL = -1

_descriptor = -1
_scratch = ""
_levels: dict[str, int] = {}  # as the script had them at the last call
_level_changes = 0
_call_handlers = logging.Logger.callHandlers
_show_warning = warnings.showwarning


class _ScriptHandlers(logging.Handler):
    """Stands for the script's root handlers, so that `basicConfig` does nothing, as in a fork."""

    def emit(self, record: logging.LogRecord) -> None:
        pass


_script_handlers = _ScriptHandlers()


def connect(descriptor: int, folder: str) -> None:
    global _descriptor, _scratch
    _descriptor, _scratch = descriptor, folder
    logging.Logger.callHandlers = _handle_and_send  # type: ignore[method-assign, assignment]
    warnings.showwarning = _show_and_send


def disconnect() -> None:
    global _descriptor
    _descriptor = -1
    logging.Logger.callHandlers = _call_handlers  # type: ignore[method-assign]
    warnings.showwarning = _show_warning
    logging.root.removeHandler(_script_handlers)


def _send(kind: str, *details: object) -> None:
    """Sends a record as one message, so that threads and forked children cannot mix theirs."""
    data = pickle.dumps((kind, *details), PROTOCOL)
    with contextlib.suppress(OSError):  # the worker has gone, or the call closed the descriptor
        if len(data) <= _MAX_INLINE_BYTES:
            os.write(_descriptor, b"D" + data)
            return
        path = scratch.write(_scratch, f"record-{os.urandom(8).hex()}", [data])
        os.write(_descriptor, b"F" + os.fsencode(path))


def _portable(fields: dict[str, Any]) -> dict[str, Any]:
    """Pickles each object by itself, along with its text in case the script cannot load it."""
    return {
        name: value
        if type(value) in SCALARS
        else (dump_result(value) if fingerprint(value) else b"", str(value))
        for name, value in fields.items()
    }


def chain(logger: logging.Logger) -> Iterator[logging.Logger]:
    """Yields the loggers whose handlers get a logger's records."""
    current: logging.Logger | None = logger
    while current:
        yield current
        current = current.parent if current.propagate else None


def _handle_and_send(logger: logging.Logger, record: logging.LogRecord) -> None:
    loggers = list(chain(logger))
    handlers = [handler for each in loggers for handler in each.handlers]
    own = [
        each for each in handlers if not isinstance(each, (_ScriptHandlers, logging.NullHandler))
    ]
    if own:
        _call_handlers(logger, record)
    try:
        fields = {**vars(record), "msg": record.getMessage(), "args": None, "exc_info": None}
        if record.exc_info and not record.exc_text:
            fields["exc_text"] = logging.Formatter().formatException(record.exc_info)
        # The record goes to the task's own log too, because the script may have detached.
        if not own and (_script_handlers in handlers or not handlers) and logging.lastResort:
            logging.lastResort.handle(record)
        files = [each.baseFilename for each in own if isinstance(each, logging.FileHandler)]
        _send(LOGGING, _portable(fields), loggers[-1].name, files, bool(own))
    except Exception:
        _script_handlers.handleError(record)


def _show_and_send(
    message: Any, category: type, filename: str, lineno: int, file: Any = None, line: Any = None
) -> None:
    _show_warning(message, category, filename, lineno, file, line)
    if file is None:
        _send(WARNING, str(message), category.__name__, filename, lineno)


def read_levels(module: Any) -> object:
    root = logging.root
    named = [
        each for each in list(root.manager.loggerDict.values()) if isinstance(each, logging.Logger)
    ]
    levels = {"": root.level, **{each.name: each.level for each in named if each.level}}
    return levels, root.manager.disable, bool(root.handlers), dict(logging._levelToName)


def probe_levels(module: Any) -> list[Callable[[], object]]:
    return [_count_level_changes, logging._levelToName.__len__]


def _count_level_changes() -> tuple[int, bool]:
    """Notices a change of level without visiting every logger, as there may be hundreds."""
    global _level_changes
    root = logging.root
    if _UNUSED_LEVEL not in root._cache:  # type: ignore[attr-defined]
        root.isEnabledFor(_UNUSED_LEVEL)
        _level_changes += 1
    return _level_changes, not root.handlers


def write_levels(module: Any, value: Any) -> None:
    global _levels
    levels, disabled, has_handlers, names = value
    for name in {**_levels, **levels}:
        logging.getLogger(name).setLevel(levels.get(name, logging.NOTSET))
    _levels = levels
    logging.disable(disabled)
    for level, name in names.items():
        logging.addLevelName(level, name)
    if has_handlers and _descriptor >= 0:
        logging.root.addHandler(_script_handlers)
    else:
        logging.root.removeHandler(_script_handlers)


def read_loguru(loguru: Any) -> object:
    core = loguru.logger._core
    return (
        core.min_level,
        {name: level.no for name, level in core.levels.items()},
        dict(core.extra),
        len(core.handlers),
    )


def write_loguru(loguru: Any, value: Any) -> None:
    if _descriptor < 0:
        return
    least, levels, extra, _ = value
    logger = loguru.logger
    for name, number in levels.items():
        if name not in logger._core.levels:
            logger.level(name, no=number)
    logger.configure(extra=extra)
    logger.remove()
    if least < float("inf"):
        logger.add(_send_loguru, level=least, format="{message}", backtrace=False, diagnose=False)


def _send_loguru(message: Any) -> None:
    """A sink for loguru. The message's text includes the traceback, if there is one."""
    sys.stderr.write(message)
    record = message.record
    fields = {name: record[name] for name in ("name", "module", "function", "line", "time")}
    fields.update(file=record["file"], process=record["process"], thread=record["thread"])
    level = record["level"]
    _send(LOGURU, level.name, level.no, message[:-1], _portable(fields), _portable(record["extra"]))
