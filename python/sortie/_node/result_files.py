"""Writes a call's large value into a file for which the worker has reserved space.

internal/worker/python/runner/files.go is the other end.
"""

from __future__ import annotations

import errno
import os
from typing import Callable

from .large import Piece

_MAX_MESSAGE = 4096
_FILE, _REFUSAL = b"F", b"E"
# A write fails after all if a cleaner of /tmp takes the file, or under a quota.
_TRIES = 4


def receive(pipe: int) -> str | None:
    """Returns the path that the worker gives, or None if it has no more use for the value."""
    message = os.read(pipe, _MAX_MESSAGE)
    if message.startswith(_REFUSAL):
        raise OSError(errno.ENOSPC, message[1:].decode(errors="replace"))
    return os.fsdecode(message[1:]) if message.startswith(_FILE) else None


def write(path: str, pieces: list[Piece]) -> None:
    with open(path, "r+b") as file:
        file.writelines(pieces)


def ask_and_write(ask: Callable[[], None], pipe: int, pieces: list[Piece]) -> None:
    """Asks the worker for a file, and for another if that cannot be written."""
    for tries_left in reversed(range(_TRIES)):
        ask()
        path = receive(pipe)
        if path is None:
            raise SystemExit("the worker has gone")
        try:
            return write(path, pieces)
        except OSError:
            if not tries_left:
                raise
