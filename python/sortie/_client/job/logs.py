"""Hands the log records and warnings of calls to the script. _node/logs.py is the other end."""

from __future__ import annotations

import builtins
import contextlib
import logging
import pickle
import sys
import traceback
import warnings
from typing import Any

from ..._node import logs
from ..._node.pickling import loads

# The warnings that have been shown. Each runner reports a warning once, but there may be thousands
# of runners.
_shown: set[tuple[object, ...]] = set()
_MOST_SHOWN = 10_000


def deliver(record: bytes) -> None:
    """Hands over one record. It never raises, because its thread also settles the futures."""
    try:
        kind, *details = pickle.loads(record)
        {logs.LOGGING: _log, logs.LOGURU: _log_by_loguru, logs.WARNING: _warn}[kind](*details)  # type: ignore[operator]
    except BaseException:
        traceback.print_exc()


def _restored(fields: dict[str, Any]) -> dict[str, Any]:
    """Unpickles the fields that are objects. A field that cannot be unpickled keeps its text."""
    for name, value in fields.items():
        if type(value) is tuple:
            fields[name] = value[1]
            with contextlib.suppress(Exception):
                fields[name] = loads(value[0])
    return fields


def _log(fields: dict[str, Any], last_logger: str, files: list[str], was_handled: bool) -> None:
    """Gives a record to the script's handlers, as far up as the record propagated in the call.

    `files` are the log files to which handlers in the runner have written the record already.
    """
    record = logging.makeLogRecord(_restored(fields))
    logger = logging.getLogger(record.name)
    if last_logger == logging.root.name and not was_handled:
        logger.handle(record)
        return
    for each in logs.chain(logger):
        for handler in each.handlers:
            # A module that opens a log file at its import has opened the same file in the runner.
            is_written = getattr(handler, "baseFilename", None) in files
            if record.levelno >= handler.level and not is_written:
                handler.handle(record)
        if each.name == last_logger:
            break


def _log_by_loguru(
    level: str, number: int, text: str, fields: dict[str, Any], extra: dict[str, Any]
) -> None:
    logger = sys.modules["loguru"].logger
    origin = logger.bind(**_restored(extra)).patch(lambda record: record.update(_restored(fields)))
    origin.log(level if level in logger._core.levels else number, text)


def _warn(text: str, category: str, file: str, line: int) -> None:
    """Shows a warning once. The call has applied the script's warning filters already."""
    if (text, category, file, line) in _shown:
        return
    if len(_shown) < _MOST_SHOWN:
        _shown.add((text, category, file, line))
    kind = getattr(builtins, category, None) or type(category, (Warning,), {})
    warnings.showwarning(kind(text), kind, file, line)
