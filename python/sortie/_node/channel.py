"""Messages over a stream socket, for actors and streams.

A message has a kind and a number, which mean what its users agree on, some data, and any number of
buffers. The buffers are sent without a copy, and each arrives in memory of its own.
"""

from __future__ import annotations

import contextlib
import os
import select
import socket
import struct
import threading
from typing import Any, List, Sequence, Tuple

#: A message's kind, number, data and buffers.
Message = Tuple[int, int, bytes, List[bytearray]]

# The kind, the number, the size of the data, and the count of buffers. The size of each buffer
# follows, then the data, and then the buffers.
_HEADER = struct.Struct("<BQQI")
_SIZE = struct.Struct("<Q")
# Smaller data is sent together with its header, and is received several messages at a time.
_BATCH_BYTES = 64 << 10


class Closed(EOFError):
    """The other end has closed the channel, has died or has been cut off, or this end is closed."""


def header(kind: int, number: int, data: bytes, buffers: Sequence[Any] = ()) -> bytes:
    """Returns the bytes that go before a message's data and buffers."""
    start = _HEADER.pack(kind, number, len(data), len(buffers))
    if not buffers:
        return start
    return start + b"".join(_SIZE.pack(memoryview(buffer).nbytes) for buffer in buffers)


class Channel:
    """Any thread may send and close, and one thread at a time may receive.

    An exception in `send` or `receive`, such as Ctrl-C, closes the channel, because a part of a
    message may be lost with it. A thread that must survive Ctrl-C blocks in `wait` instead.
    """

    def __init__(self, connected: socket.socket) -> None:
        connected.settimeout(None)  # the script may have set a default
        self.socket = connected
        self._pid = os.getpid()
        self._sending = threading.Lock()
        self._received = b""
        self._start = 0  # of what has not been taken from _received
        self._is_broken = False

    def __enter__(self) -> Channel:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.socket.close()

    def fileno(self) -> int:
        return self.socket.fileno()

    def close(self) -> None:
        """Wakes the threads that send or receive. What has been sent still arrives.

        The descriptor stays open until the channel is dropped, because another thread may be about
        to use its number.
        """
        if os.getpid() != self._pid:  # a shutdown would end the parent's channel too
            self.socket.close()
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def send(
        self, kind: int, number: int = 0, data: bytes = b"", buffers: Sequence[Any] = ()
    ) -> None:
        """Blocks while the other end is behind."""
        start = header(kind, number, data, buffers)
        pieces = [start + data] if len(data) < _BATCH_BYTES else [start, data]
        with self._sending:
            try:
                for piece in (*pieces, *buffers):
                    self.socket.sendall(piece, socket.MSG_NOSIGNAL)
            except ConnectionError:
                # The channel stays open, so that what the other end sent last can still be read.
                raise Closed("the connection has ended") from None
            except BaseException:
                self.close()
                raise

    def wait(self, timeout: float | None = None) -> bool:
        """Returns True once a message has begun to arrive or the channel has ended."""
        return self._start < len(self._received) or is_readable(self.socket, timeout)

    def receive(self) -> Message:
        if self._is_broken:  # what is left in the socket may begin in the middle of a message
            raise Closed("the connection has ended")
        try:
            if self._start == len(self._received):
                self._received, self._start = self._some(_BATCH_BYTES), 0
            kind, number, size, count = _HEADER.unpack(self._take(_HEADER.size))
            if not count:
                return kind, number, self._take(size), []
            sizes = struct.unpack(f"<{count}Q", self._take(count * _SIZE.size))
            return kind, number, self._take(size), [self._take_buffer(each) for each in sizes]
        except BaseException as error:
            self._received, self._start = b"", 0
            self.close()
            self._is_broken = True
            if isinstance(error, ConnectionError):
                raise Closed("the connection has ended") from None
            raise

    def _some(self, size: int, flags: int = 0) -> bytes:
        data = self.socket.recv(size, flags)
        if not data:
            raise Closed("the connection has ended")
        return data

    def _take(self, size: int) -> bytes:
        end = self._start + size
        if end <= len(self._received):
            data, self._start = self._received[self._start : end], end
            return data
        pieces = [self._received[self._start :]]
        self._received, self._start = b"", 0
        missing = size - len(pieces[0])
        while missing:
            pieces.append(self._some(missing, socket.MSG_WAITALL))
            missing -= len(pieces[-1])
        return b"".join(pieces)

    def _take_buffer(self, size: int) -> bytearray:
        buffer = bytearray(size)
        have = min(size, len(self._received) - self._start)
        buffer[:have] = self._take(have)
        with memoryview(buffer) as view:
            while have < size:
                count = self.socket.recv_into(view[have:], 0, socket.MSG_WAITALL)
                if not count:
                    raise Closed("the connection has ended")
                have += count
        return buffer


def is_readable(connected: socket.socket, timeout: float | None) -> bool:
    """Waits until a socket has something to read, or has ended."""
    poll = select.poll()  # `select` fails for descriptors from 1024 up
    poll.register(connected, select.POLLIN)
    # The longest timeout that `poll` takes is 24 days.
    return bool(poll.poll(None if timeout is None else min(max(timeout, 0) * 1000, 2**31 - 1)))
