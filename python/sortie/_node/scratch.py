"""A runner's folder on the node, which a cleaner of /tmp may remove at any time."""

from __future__ import annotations

import contextlib
import errno
import os
from typing import Any, Iterable

_ROOT, _NOBODY = 0, 65534


def make(folder: str) -> str:
    """Returns the folder, which it makes again if it has gone. Call this before each use.

    Other users may have seen the name of the worker's folder. So if someone else's folder is now in
    its place, it counts as missing, and the worker then reports what is wrong.
    """
    above = os.path.dirname(folder)
    _make_with_parents(above)
    if os.lstat(above).st_uid not in (os.geteuid(), _ROOT, _NOBODY):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), folder)
    _make_with_parents(folder)
    return folder


def _make_with_parents(folder: str) -> None:
    """Makes every folder private, whereas `os.makedirs` would do so only for the last."""
    if not os.path.lexists(folder):
        _make_with_parents(os.path.dirname(folder))
        with contextlib.suppress(FileExistsError):
            os.mkdir(folder, 0o700)


def write(folder: str, name: str, pieces: Iterable[Any]) -> str:
    """Writes a new file and returns its path. If the disk is full, no file is left behind."""
    path = os.path.join(make(folder), name)
    try:
        with open(path, "wb") as file:
            file.writelines(pieces)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(path)
        raise
    return path
