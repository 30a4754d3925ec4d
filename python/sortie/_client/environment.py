"""Notices that the script has changed its directory or its variables since making its executor."""

from __future__ import annotations

import binascii
import contextlib
import functools
import os
from typing import Any, Callable, Dict

from .job.connection import Connection

# A runner sets these variables for each call, so a change in them is not the script's doing.
_INDEX = b"SORTIE_INDEX"
_PER_CALL_VARIABLES = (_INDEX, b"SORTIE_ATTEMPT", b"SORTIE_DEADLINE")

# A script that submits fewer calls than this is spared the import of ctypes.
_CHECKS_WITHOUT_CTYPES = 100
_PATH_BYTES = 4096

#: The fields of an options message. They are empty while nothing has changed.
Changes = Dict[str, Any]


class EnvironmentWatch:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        # These are the bytes behind os.environ. Comparing os.environ itself would take longer than
        # the rest of a submit.
        self._environ: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]
        self._first = self._seen = os.getcwdb(), dict(self._environ)
        self._changes: Changes = {}
        self._getcwd: Callable[[], bytes | None] = _getcwd
        self._checks = 0

    def changes(self) -> Changes:
        """Returns what differs from the start. It is the same object until the next change."""
        self._checks += 1
        if self._checks == _CHECKS_WITHOUT_CTYPES:
            with contextlib.suppress(ImportError, OSError):  # a Python may be built without ctypes
                self._getcwd = _getcwd_with_gil()
        cwd = self._getcwd() or self._seen[0]
        if (cwd, self._environ) != self._seen:
            self._compare(cwd, dict(self._environ))
        return self._changes

    def _compare(self, cwd: bytes, environ: dict[bytes, bytes]) -> None:
        # An executor that a call has kept in a global may now be used by another call.
        if environ.get(_INDEX) != self._seen[1].get(_INDEX) and environ.get(_INDEX, b"").isdigit():
            self._connection.tell("task", ordinal=int(environ[_INDEX]))
        first_cwd, first = self._first
        variables = [
            name + b"=" + environ[name] if name in environ else name
            for name in sorted({*first, *environ})
            if environ.get(name) != first.get(name) and name not in _PER_CALL_VARIABLES
        ]
        changes: Changes = {}
        if cwd != first_cwd:
            changes["cwd"] = _encoded(cwd)
        if variables:
            changes["env"] = tuple(map(_encoded, variables))
        if changes != self._changes:
            self._changes = changes
        self._seen = cwd, environ


def _getcwd() -> bytes | None:
    try:
        return os.getcwdb()
    except FileNotFoundError:
        return None


def _getcwd_with_gil() -> Callable[[], bytes | None]:
    """Returns a `getcwd` that keeps the GIL.

    os.getcwd releases the GIL. The sending thread then wakes for every call and sends the calls one
    by one, which halves their rate.
    """
    import ctypes

    getcwd = ctypes.PyDLL(None).getcwd
    getcwd.restype = ctypes.c_char_p
    buffer = ctypes.create_string_buffer(_PATH_BYTES)
    return functools.partial(getcwd, buffer, ctypes.c_size_t(_PATH_BYTES))


def _encoded(text: bytes) -> str:
    return binascii.b2a_base64(text, newline=False).decode()
