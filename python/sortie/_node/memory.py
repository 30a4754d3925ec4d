"""Memory for large values, at the least cost in copies and page faults.

A page fault costs several times as much as copying its page. So a value is either mapped from its
file, or read into huge pages. Both need ctypes, and a Python without it reads in the plain way.
"""

from __future__ import annotations

import functools
import io
import mmap
import weakref
from typing import IO, Any

#: From this size on, memory is worth backing with huge pages, which usually have 2 MB.
HUGE_BYTES = 4 << 20

# Linux allows a process 65,530 mappings, and malloc fails once they are used up.
_MAX_MAPPINGS = 8192
_MAP_FIXED, _MADV_HUGEPAGE = 0x10, 14


class Mapping(mmap.mmap):
    """A part of a file, mapped copy on write. It stays valid when the file is removed."""

    #: It shares no writes with other processes, unlike most mapped memory.
    is_private = True
    #: The bytes before the part, because a mapping must begin with a whole page.
    lead = 0

    def view(self) -> memoryview:
        return memoryview(self)[self.lead :]


_mappings: weakref.WeakSet[Mapping] = weakref.WeakSet()


class _C:
    def __init__(self) -> None:
        import ctypes
        from ctypes import c_int, c_long, c_size_t, c_ssize_t, c_void_p, py_object

        self._ctypes = ctypes
        library = ctypes.PyDLL(None)
        prototype = ctypes.PYFUNCTYPE
        self.mmap = prototype(c_void_p, c_void_p, c_size_t, c_int, c_int, c_int, c_long)(
            ("mmap", library)
        )
        self.madvise = prototype(c_int, c_void_p, c_size_t, c_int)(("madvise", library))
        self.new_bytearray = prototype(py_object, c_void_p, c_ssize_t)(
            ("PyByteArray_FromStringAndSize", ctypes.pythonapi)
        )

    def address(self, buffer: Any) -> int:
        return self._ctypes.addressof(self._ctypes.c_char.from_buffer(buffer))


@functools.lru_cache(maxsize=None)
def _c() -> _C | None:
    try:
        return _C()
    except (ImportError, OSError, AttributeError):
        return None


def use_huge_pages(buffer: Any) -> None:
    """Asks for huge pages for a writable buffer of bytes that has not been touched yet."""
    c = _c() if len(buffer) >= HUGE_BYTES else None
    if c:
        start = c.address(buffer)
        skipped = -start % mmap.PAGESIZE
        c.madvise(start + skipped, len(buffer) - skipped, _MADV_HUGEPAGE)


def allocate(size: int) -> bytearray:
    """Returns a buffer with any content, which the caller must fill."""
    c = _c() if size >= HUGE_BYTES else None
    if c is None:
        return bytearray(size)
    buffer: bytearray = c.new_bytearray(None, size)
    use_huge_pages(buffer)
    return buffer


def map_part(file: IO[bytes], offset: int, size: int) -> memoryview | None:
    """Maps a part of a file copy on write. Returns None if it must be read instead."""
    c = _c()
    if c is None or len(_mappings) >= _MAX_MAPPINGS:
        return None
    # An mmap object keeps a descriptor of its file, and a call may have thousands of inputs. So the
    # object is made without a file, and the file then takes the place of its memory.
    lead = offset % mmap.PAGESIZE
    mapping = Mapping(-1, lead + size, flags=mmap.MAP_PRIVATE)
    mapping.lead = lead
    address, access = c.address(mapping), mmap.PROT_READ | mmap.PROT_WRITE
    flags = mmap.MAP_PRIVATE | _MAP_FIXED
    if c.mmap(address, len(mapping), access, flags, file.fileno(), offset - lead) != address:
        return None
    _mappings.add(mapping)
    return mapping.view()


class File(io.FileIO):
    """A file that is read into huge pages, also where an unpickler has allocated the memory."""

    def readinto(self, buffer: Any) -> int | None:
        use_huge_pages(buffer)
        return super().readinto(buffer)
