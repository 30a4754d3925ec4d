"""How large pickles are laid out, so that neither end makes a copy of them.

Arguments that have parts are sent as a listing. That is a pickled list, in which each entry is
either bytes or the position of a part's file. Joined in order, they make ordinary pickles.

A value that has large buffers is sent as a table of their sizes, then the buffers, and then the
pickle that refers to them. Each buffer is padded to start at a multiple of 64 bytes, so that an
array is aligned when it is mapped from the value's file.
"""

from __future__ import annotations

import io
import os
import pickle
import struct
import sys
from typing import IO, Any, Callable, Iterable, Iterator, Sequence, Tuple, Union

from . import memory

#: A buffer of at least this size is not copied into a pickle. No frame of a pickle is this long.
BUFFER_BYTES = 256 << 10

#: task.MaxValue. Each end checks what it pickles, because the server never sees the size of a value
#: that is passed as a hard link.
MAX_VALUE_BYTES = 16 << 30

#: task.MaxInlineValue. The server keeps a larger pickle as a blob.
INLINE_BYTES = 32 << 10

#: A piece of a pickle. Its `len` is its size in bytes.
Piece = Union[bytes, bytearray, memoryview]
#: A pickle and its out-of-band buffers.
Value = Tuple[bytes, Sequence[Piece]]

# No pickle starts with these bytes. Format 1 of a cluster's directory has values without padding.
_TABLE_MARK, _UNPADDED_MARK = b"A", b"T"
_ALIGNMENT = 64
_COUNT = struct.Struct("<Q")


def check_size(size: int, what: str, instead: str) -> None:
    if size > MAX_VALUE_BYTES:
        raise ValueError(
            f"{what} pickles to {size / (1 << 30):.1f}G, over the limit of "
            f"{MAX_VALUE_BYTES >> 30}G; {instead}"
        )


def runs_of(pickles: Sequence[list[Piece]], most_alone: int = sys.maxsize) -> list[list[Piece]]:
    """Groups the pieces of some pickles into runs that can be sent apart.

    Each of the largest buffers is a run by itself, and no run spans two pickles.
    """
    buffers = [piece for each in pickles for piece in each if len(piece) >= BUFFER_BYTES]
    alone = set(map(id, sorted(buffers, key=len, reverse=True)[:most_alone]))
    runs: list[list[Piece]] = []
    for pieces in pickles:
        runs.append([])
        for piece in pieces:
            if id(piece) in alone:
                runs += [[piece], []]
            else:
                runs[-1].append(piece)
    return list(filter(None, runs))


def digest(pieces: Iterable[Piece]) -> str:
    import hashlib  # it is slow to import, and most programs have nothing large to send

    sha256 = hashlib.sha256()
    for piece in pieces:
        sha256.update(piece)
    return sha256.hexdigest()


def collecting(buffers: list[Piece]) -> Callable[[pickle.PickleBuffer], bool]:
    """Returns a pickler's `buffer_callback` that puts large buffers into a list, uncopied."""

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if len(buffer.raw()) < BUFFER_BYTES:
            return True
        buffers.append(buffer.raw())
        return False

    return stays_inside


def with_buffers(pieces: list[Piece], buffers: list[Piece]) -> list[Piece]:
    if not buffers:
        return pieces
    sizes = [len(buffers), *map(len, buffers)]
    laid_out: list[Piece] = [_TABLE_MARK + b"".join(map(_COUNT.pack, sizes))]
    offset = len(laid_out[0])
    for buffer in buffers:
        padding = -offset % _ALIGNMENT
        laid_out += [bytes(padding), buffer]
        offset += padding + len(buffer)
    return laid_out + pieces


def split(pieces: list[Piece]) -> tuple[list[Piece], list[Piece]]:
    """Undoes `with_buffers`. Returns the buffers, and the pieces of the pickle."""
    if pieces[0][:1] != _TABLE_MARK:
        return [], pieces
    end = 1 + 2 * _COUNT.unpack_from(pieces[0], 1)[0]
    return pieces[2:end:2], pieces[end:]


def read_value(file: io.BufferedReader[Any], size: int) -> Value:
    buffers, rest = read_buffers(file, size)
    return read_exactly(file, rest), buffers


def read_buffers(
    file: io.BufferedReader[Any], size: int, mapped: bool = False
) -> tuple[list[Piece], int]:
    """Returns a value's buffers, and how many of its bytes are left to read.

    Each buffer gets memory of its own, which an array then takes over. With `mapped`, that memory
    is a private mapping of the file, so only the pages that are written to are copied.
    """
    mark = file.peek(1)[:1] if size > BUFFER_BYTES else b""
    if mark not in (_TABLE_MARK, _UNPADDED_MARK):
        return [], size
    (count,) = _COUNT.unpack(read_exactly(file, 1 + _COUNT.size)[1:])
    table = read_exactly(file, count * _COUNT.size)
    offset = 1 + _COUNT.size + len(table)
    buffers: list[Piece] = []
    for (length,) in _COUNT.iter_unpack(table):
        if mark == _TABLE_MARK:
            offset += len(read_exactly(file, -offset % _ALIGNMENT))
        if offset + length > size:
            raise EOFError("a value ends too early")
        may_map = mapped and mark == _TABLE_MARK
        buffers.append((may_map and _map_next(file, length)) or _read_next(file, length))
        offset += length
    return buffers, size - offset


def _map_next(file: io.BufferedReader[Any], size: int) -> memoryview | None:
    view = memory.map_part(file, file.tell(), size)
    if view is not None:
        file.seek(size, os.SEEK_CUR)
    return view


def _read_next(file: io.BufferedReader[Any], size: int) -> bytearray:
    buffer = memory.allocate(size)
    if file.readinto(buffer) < size:
        raise EOFError("a value ends too early")
    return buffer


def open_value(value: Value | str, mapped: bool = False) -> tuple[IO[bytes], Sequence[Piece]]:
    """Returns a value's pickle as an open file, and its buffers. A string is the value's path."""
    if not isinstance(value, str):
        return io.BytesIO(value[0]), value[1]
    file = io.BufferedReader(memory.File(value))
    return file, read_buffers(file, os.fstat(file.fileno()).st_size, mapped)[0]


def read_exactly(file: io.BufferedReader[Any], size: int) -> bytes:
    data = file.read(size)
    if len(data) < size:
        raise EOFError("a value ends too early")
    return data


def joined(listing: bytes, parts: Sequence[str]) -> io.BufferedReader:
    """Opens a listing and its parts as one file, which an unpickler reads straight into objects."""
    return io.BufferedReader(_Joined(pickle.loads(listing), parts))


class _Joined(io.RawIOBase):
    def __init__(self, listing: list[bytes | int], parts: Sequence[str]) -> None:
        self._rest: Iterator[Any] = (
            memory.File(parts[entry]) if isinstance(entry, int) else io.BytesIO(entry)
            for entry in listing
        )
        self._current: Any = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            count: int = self._current.readinto(buffer)
            following = None if count else next(self._rest, None)
            if following is None:
                return count
            self._current.close()
            self._current = following

    def close(self) -> None:
        self._current.close()
        super().close()
