"""A runner's folder on the node, which a cleaner of /tmp may remove at any time."""

from __future__ import annotations

import contextlib
import errno
import os
from typing import Any, Iterable

_ROOT, _NOBODY = 0, 65534


def make(folder: str) -> str:
    """Makes the folder again if it has gone, and returns it. It must come before each use.

    Others may have seen the name of the worker's folder, so one that they have put in its place
    counts as missing. The worker then says what is wrong.
    """
    above = os.path.dirname(folder)
    _make_with_parents(above)
    if os.lstat(above).st_uid not in (os.geteuid(), _ROOT, _NOBODY):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), folder)
    _make_with_parents(folder)
    return folder


def _make_with_parents(folder: str) -> None:
    """`os.makedirs` would make only the last one private."""
    if not os.path.lexists(folder):
        _make_with_parents(os.path.dirname(folder))
        with contextlib.suppress(FileExistsError):
            os.mkdir(folder, 0o700)


def write(folder: str, name: str, pieces: Iterable[Any]) -> str:
    """Returns the path of a new file. On a full disk it leaves none."""
    path = os.path.join(make(folder), name)
    try:
        with open(path, "wb") as file:
            file.writelines(pieces)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(path)
        raise
    return path
