"""Temporary files for values that must outlast the cluster, but may never be read."""

from __future__ import annotations

import errno
import os
import threading
import weakref
from typing import IO, Any, NamedTuple

from ..._node import large

# Values share a file up to this size, so that many values need few descriptors.
_FILE_BYTES = 1 << 30
# Others need the disk too, so a tenth of it stays free, or this much of a large one.
_SPARED_BYTES = 1 << 30


class _File:
    """A file without a name. It goes with the last value that it holds, or with the process."""

    def __init__(self) -> None:
        import tempfile  # it is slow to import, and most programs set nothing aside

        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close).atexit = False  # an exit function may read it
        self.size = 0

    def open_at(self, offset: int) -> Any:
        """Opens the file again, so that no other thread or forked process moves the position."""
        file = open(f"/proc/self/fd/{self._file.fileno()}", "r+b")  # noqa: SIM115
        file.seek(offset)
        return file

    def check_room(self, size: int) -> None:
        disk = os.fstatvfs(self._file.fileno())
        spared = min(disk.f_blocks * disk.f_frsize // 10, _SPARED_BYTES)
        if disk.f_bavail * disk.f_frsize - size < spared:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


class Pickle(NamedTuple):
    """One pickle that has been set aside."""

    file: _File
    offset: int
    size: int

    def read(self) -> large.Value:
        with self.file.open_at(self.offset) as file:
            return large.read_value(file, self.size)


class Files:
    """The files of one job. Any thread may add to them."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._latest: weakref.ref[_File] | None = None

    def add(self, value: large.Value | str) -> Pickle:
        """Copies a value. A string is its path. It raises OSError if there is no room."""
        if isinstance(value, str):
            with open(value, "rb") as source:
                return self._copy(source)
        pieces = large.with_buffers([value[0]], list(value[1]))
        place = self._reserve(sum(map(len, pieces)))
        with place.file.open_at(place.offset) as file:
            file.writelines(pieces)
        return place

    def _copy(self, source: IO[bytes]) -> Pickle:
        import shutil

        place = self._reserve(os.fstat(source.fileno()).st_size)
        with place.file.open_at(place.offset) as file:
            shutil.copyfileobj(source, file)
        return place

    def _reserve(self, size: int) -> Pickle:
        with self._lock:
            file = self._latest() if self._latest else None
            if file is None or file.size >= _FILE_BYTES:
                file = _File()
                self._latest = weakref.ref(file)
            file.check_room(size)
            file.size += size
            return Pickle(file, file.size - size, size)
