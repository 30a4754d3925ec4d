"""How large pickles are laid out, so that neither end makes a copy of them.

Arguments with parts are a pickled list of bytes and of positions among the parts' files. Joined,
those make ordinary pickles. A value with buffers is a table of their sizes, the buffers, and then
the pickle that refers to them.
"""

from __future__ import annotations

import io
import os
import pickle
import struct
from typing import IO, Any, Callable, Iterator, Sequence, Tuple, Union

#: Memory of this size is not copied into a pickle. No frame of a pickle is as long.
BUFFER_BYTES = 256 << 10

#: task.MaxValue. Each end checks what it pickles, as the server never sees a hard link's size.
MAX_VALUE_BYTES = 16 << 30

#: Some of a pickle. Its length counts bytes.
Piece = Union[bytes, bytearray, memoryview]
#: A pickle and its out-of-band buffers.
Value = Tuple[bytes, Sequence[bytearray]]

_TABLE_MARK = b"T"  # no pickle starts so
_COUNT = struct.Struct("<Q")


def check_size(size: int, what: str, instead: str) -> None:
    if size > MAX_VALUE_BYTES:
        raise ValueError(
            f"{what} pickles to {size / (1 << 30):.1f}G, over the limit of "
            f"{MAX_VALUE_BYTES >> 30}G; {instead}"
        )


def piece_of(written: Any) -> Piece:
    """Takes what a pickler wrote: a frame, or the memory of a large object."""
    piece: Piece = written.raw() if type(written) is pickle.PickleBuffer else written
    return piece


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
    return [_TABLE_MARK + b"".join(map(_COUNT.pack, sizes)), *buffers, *pieces]


def read_value(file: io.BufferedReader[Any], size: int) -> Value:
    buffers, rest = read_buffers(file, size)
    return read_exactly(file, rest), buffers  # which fails if a buffer was cut short


def read_buffers(file: io.BufferedReader[Any], size: int) -> tuple[list[bytearray], int]:
    """Reads each into memory of its own, which an array then takes over. Says how much is left."""
    buffers = []
    if size > BUFFER_BYTES and file.peek(1).startswith(_TABLE_MARK):
        (count,) = _COUNT.unpack(read_exactly(file, 1 + _COUNT.size)[1:])
        table = read_exactly(file, count * _COUNT.size)
        size -= 1 + _COUNT.size + len(table)
        for (length,) in _COUNT.iter_unpack(table):
            buffers.append(bytearray(length))
            size -= file.readinto(buffers[-1])
    return buffers, size


def open_value(value: Value | str) -> tuple[IO[bytes], Sequence[bytearray]]:
    """Opens the pickle of a value, which may be a path, and returns it with its buffers."""
    if not isinstance(value, str):
        return io.BytesIO(value[0]), value[1]
    file = open(value, "rb")  # noqa: SIM115
    return file, read_buffers(file, os.path.getsize(value))[0]


def read_exactly(file: io.BufferedReader[Any], size: int) -> bytes:
    data = file.read(size)
    if len(data) < size:
        raise EOFError("a value ends too early")
    return data


def joined(listing: bytes, parts: Sequence[str]) -> io.BufferedReader:
    """Opens arguments that have parts. An unpickler reads them straight into its objects."""
    return io.BufferedReader(_Joined(pickle.loads(listing), parts))


class _Joined(io.RawIOBase):
    def __init__(self, listing: list[bytes | int], parts: Sequence[str]) -> None:
        self._rest: Iterator[Any] = (
            io.FileIO(parts[entry]) if isinstance(entry, int) else io.BytesIO(entry)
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
