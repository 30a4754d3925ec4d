"""Notices that the script has changed its directory or its environment since it made its executor."""

from __future__ import annotations

import base64
import os
from typing import Any, Dict

from ._job import Job

# A runner sets these for each call, so they change under an executor that a call has kept.
_INDEX = b"SORTIE_INDEX"
_OF_THE_CALL = (_INDEX, b"SORTIE_ATTEMPT", b"SORTIE_DEADLINE")

#: The fields of an options message. They are empty while nothing has changed.
Changes = Dict[str, Any]


class Surroundings:
    def __init__(self, job: Job) -> None:
        self._job = job
        # The bytes behind os.environ, as comparing through it would take longer than a submit.
        self._environ: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]
        self._first = self._seen = os.getcwd(), dict(self._environ)
        self._changes: Changes = {}

    def changes(self) -> Changes:
        """Returns the same object until there is another change."""
        try:
            cwd = os.getcwd()
        except FileNotFoundError:
            cwd = self._seen[0]
        if (cwd, self._environ) != self._seen:
            self._look(cwd, dict(self._environ))
        return self._changes

    def _look(self, cwd: str, environ: dict[bytes, bytes]) -> None:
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
            changes["cwd"] = _encoded(os.fsencode(cwd))
        if variables:
            changes["env"] = tuple(map(_encoded, variables))
        if changes != self._changes:
            self._changes = changes
        self._seen = cwd, environ


def _encoded(text: bytes) -> str:
    return base64.b64encode(text).decode()
