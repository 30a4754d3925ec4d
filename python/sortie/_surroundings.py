"""Notices that the script has changed its directory or environment since making its executor."""

from __future__ import annotations

import binascii
import contextlib
import functools
import os
from typing import Any, Callable, Dict

from ._job import Job

# A runner sets these for each call, so they change under an executor that a call has kept.
_INDEX = b"SORTIE_INDEX"
_OF_THE_CALL = (_INDEX, b"SORTIE_ATTEMPT", b"SORTIE_DEADLINE")

# A script that submits no more than this is spared the import of ctypes.
_PLAIN_LOOKS = 100
_PATH_BYTES = 4096

#: The fields of an options message. They are empty while nothing has changed.
Changes = Dict[str, Any]


class Surroundings:
    def __init__(self, job: Job) -> None:
        self._job = job
        # The bytes behind os.environ, as comparing through it would take longer than a submit.
        self._environ: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]
        self._first = self._seen = os.getcwdb(), dict(self._environ)
        self._changes: Changes = {}
        self._getcwd: Callable[[], bytes | None] = _getcwd
        self._looks = 0

    def changes(self) -> Changes:
        """Returns the same object until there is another change."""
        self._looks += 1
        if self._looks == _PLAIN_LOOKS:
            with contextlib.suppress(ImportError, OSError):  # a Python may be built without ctypes
                self._getcwd = _getcwd_with_gil()
        cwd = self._getcwd() or self._seen[0]
        if (cwd, self._environ) != self._seen:
            self._look(cwd, dict(self._environ))
        return self._changes

    def _look(self, cwd: bytes, environ: dict[bytes, bytes]) -> None:
        if environ.get(_INDEX) != self._seen[1].get(_INDEX) and environ.get(_INDEX, b"").isdigit():
            self._job.tell({"type": "task", "ordinal": int(environ[_INDEX])})
        first_cwd, first = self._first
        variables = [
            name + b"=" + environ[name] if name in environ else name
            for name in sorted({*first, *environ})
            if environ.get(name) != first.get(name) and name not in _OF_THE_CALL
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
    """os.getcwd lets the sending thread in, which then sends calls one by one, at half the rate."""
    import ctypes

    getcwd = ctypes.PyDLL(None).getcwd
    getcwd.restype = ctypes.c_char_p
    buffer = ctypes.create_string_buffer(_PATH_BYTES)
    return functools.partial(getcwd, buffer, ctypes.c_size_t(_PATH_BYTES))


def _encoded(text: bytes) -> str:
    return binascii.b2a_base64(text, newline=False).decode()
