"""Writes a large argument into the cluster's directory, from which the server takes it uncopied."""

from __future__ import annotations

import contextlib
import functools
import glob
import os
from typing import Sequence

from ..._node.large import Piece

_COMPARED_BYTES = 256 << 10
# The last free space is left to the server, which knows how much its journal needs.
_SPARE_BYTES = 64 << 20


def write_draft(folder: str, name: str, pieces: Sequence[Piece], *, sync: bool) -> str:
    """Writes a draft and returns its path. The bridge then renames the draft to a blob.

    Returns "" if the file cannot be written. The pieces then go through the bridge, and the server
    waits for room. The script does the sync, because a sync that fails damages the file, and only
    the script has another copy.
    """
    path = os.path.join(folder, f".{name}-{os.urandom(4).hex()}")
    try:
        disk = os.statvfs(folder)
        if disk.f_bavail * disk.f_frsize < sum(map(len, pieces)) + _SPARE_BYTES:
            return ""
        with open(path, "xb", opener=functools.partial(os.open, mode=0o600)) as file:
            file.writelines(pieces)
            if sync:
                file.flush()
                os.fsync(file.fileno())
    except BaseException as error:
        remove_draft(path)
        if isinstance(error, OSError):
            return ""
        raise
    return path


def remove_draft(path: str) -> None:
    with contextlib.suppress(OSError):
        os.remove(path)


def find_blob(folder: str, name: str) -> str:
    """Returns the path of a part's blob, or "". The bridge may add a checksum to its name."""
    pattern = glob.escape(os.path.join(folder, name)) + "*"
    return next(glob.iglob(pattern), "")


def holds(path: str, pieces: Sequence[Piece]) -> bool:
    """Whether a file can be read, and begins with the pieces."""
    block = bytearray()
    with contextlib.suppress(OSError), open(path, "rb") as file:
        for piece in pieces:
            for start in range(0, len(piece), _COMPARED_BYTES):
                expected = memoryview(piece)[start : start + _COMPARED_BYTES]
                if len(block) != len(expected):
                    block = bytearray(len(expected))
                if file.readinto(block) != len(block) or block != expected:
                    return False
        return True
    return False
