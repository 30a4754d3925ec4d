"""Reads a stream, in the script or in a call."""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import os
import pickle
import threading
from typing import Any, Generic, Sequence, TypeVar, cast

from .. import errors, sockets
from ..channel import Channel, Closed
from ..exceptions import StreamError
from ..handles import Handle, one_class
from ..pickling import Unpickler, loads
from . import (
    BUFFER_BYTES,
    BUFFER_VALUES,
    DIGEST_BYTES,
    END,
    NO_VALUES,
    RAISED,
    READ,
    REFUSED,
    STOP,
    TAKEN,
)

T = TypeVar("T")

# The producer hears of the values that were taken once they make up this part of its buffer.
_REPORTED_PART = 4

_SECOND_READER = (
    "a stream can be read only once, and this one has gone to another reader, or to an earlier "
    "attempt of this call; make a new stream for each reader"
)

#: The ending of a stream that has given all its values.
_END = object()


@one_class
class Stream(Handle, Generic[T]):
    """The values of a generator that runs as a task. Read them with `for` or `async for`.

    A stream has one reader, which is the script or the call that it is passed to.
    """

    #: The future of the generator's task. Only the script that has made the stream has it.
    future: Any

    def __init__(self, reader: Reader, token: bytes, classes: object) -> None:
        """`classes` are those of the script, which a call must have before it reads a value."""
        self._reader = reader
        self._address = reader.address
        self._token = token
        self._classes = classes
        #: The reads that `async for` has begun, and whose waits were then canceled.
        self._unclaimed: collections.deque[concurrent.futures.Future[Any]] = collections.deque()

    def __iter__(self) -> Stream[T]:
        return self

    def __next__(self) -> T:
        values = self._unclaimed.popleft().result() if self._unclaimed else self._reader.read()
        if not values:
            raise StopIteration
        return cast(T, values[0])

    def __aiter__(self) -> Stream[T]:
        return self

    async def __anext__(self) -> T:
        import asyncio

        read = self._unclaimed.popleft() if self._unclaimed else self._reader.read_in_background()
        try:
            values = await asyncio.wrap_future(read)
        except asyncio.CancelledError:
            self._unclaimed.appendleft(read)  # so that a timeout loses no value
            raise
        if not values:
            raise StopAsyncIteration
        return cast(T, values[0])

    def close(self) -> None:
        """Ends the generator. Reading from then on raises StreamError, unless all was read."""
        self._reader.end(StreamError("the stream was closed before its end"))

    def __enter__(self) -> Stream[T]:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<sortie.Stream, {self._reader.taken:,} values read>"

    def __reduce__(self) -> Any:
        if self._reader.has_begun:
            raise StreamError(
                "a stream cannot be passed on once it has been read from or closed; "
                "pass it before you read it, or pass its values"
            )
        return open_stream, (tuple(self._address), self._token, self._classes)


def open_stream(address: Sequence[Any], token: bytes, classes: object) -> Stream[Any]:
    return Stream(Reader(sockets.Address(*address)), token, classes)


class Reader:
    """One process's place in a stream. Any thread may read, and any thread may end the reading."""

    #: A call that waits this many seconds for a value lends its cores, as the generator may itself
    #: be waiting for a task that has none.
    _lend_after: float | None = 0.25

    def __init__(self, address: sockets.Address) -> None:
        self.address = address
        self.taken = 0
        self.has_begun = False
        self._pid = os.getpid()
        self._token = os.urandom(16)
        self._digest = NO_VALUES
        self._reading = threading.Lock()
        self._channel: Channel | None = None
        self._unreported_values = self._unreported_bytes = 0
        #: What the generator's last attempt has raised. It counts if no other attempt follows.
        self._raised: BaseException | None = None
        #: `_END` or an exception, once the stream has given its last value.
        self._ending: object = None
        self._has_ended = threading.Event()

    def read(self) -> list[object]:
        """Returns a list of the next value, which is empty at the end.

        A stream that has failed raises the same exception each time.
        """
        if os.getpid() != self._pid:
            raise StreamError("this stream belongs to the parent process; read it there")
        with self._reading:
            self.has_begun = True
            while self._ending is None:
                try:
                    return [self._receive()]
                except (Closed, _NoValueError):
                    self._disconnect()
                except BaseException:
                    # After a Ctrl-C, a new connection sends again what was on its way.
                    self._disconnect()
                    raise
            self._disconnect()
        if isinstance(self._ending, BaseException):
            raise self._ending
        return []

    def read_in_background(self) -> concurrent.futures.Future[Any]:
        """Each read gets a thread, as reads that wait for each other could fill a pool."""
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()
        future.set_running_or_notify_cancel()

        def read() -> None:
            try:
                future.set_result(self.read())
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=read, name="sortie-stream", daemon=True).start()
        return future

    def end(self, ending: object) -> None:
        """Gives no more values, and tells the generator so. The first ending stays."""
        if self._ending is None and os.getpid() == self._pid:
            # These two would look like the stream's end.
            if isinstance(ending, (StopIteration, StopAsyncIteration)):
                cause, ending = ending, RuntimeError(f"the stream failed with {ending!r}")
                ending.__cause__ = cause
            self._ending, self.has_begun = ending, True
            self._has_ended.set()
            self.after_end(was_told=self._send_stop())

    def after_end(self, was_told: bool) -> None:
        """Lets the script make sure that the task ends."""

    def explain(self, gone: sockets.Gone) -> BaseException:
        """Says why there are no more values, if the task has ended without saying so itself."""
        if gone.state == "done":
            return StreamError(f"the stream has been closed, or else {_SECOND_READER}")
        return StreamError(f"the stream was cut short after {self.taken:,} values: {gone}")

    def _receive(self) -> object:
        channel = self._channel or self._connect()
        if not channel.wait(self._lend_after):
            with sockets.waiting_for(self.address):
                channel.wait(None)
        kind, number, data, buffers = channel.receive()
        # A connection alone proves no new attempt, as one that has raised may still be listening.
        self._raised = None
        digests = data[-2 * DIGEST_BYTES :]
        if kind == REFUSED:
            self._disconnect()
            self.end(StreamError(_SECOND_READER))
        elif kind == RAISED:
            self._raised = errors.Raised(*pickle.loads(data)).rebuild()
            self._send_stop()
        elif number != self.taken or digests[:DIGEST_BYTES] != self._digest:
            self.end(
                StreamError(
                    f"the generator ran again, and did not repeat the {self.taken:,} values that "
                    "had been read, so the stream cannot go on; to survive a retry, a generator "
                    "must yield the same values each time, so give it a fixed random seed"
                )
            )
        elif kind == END:
            self.end(_END)
        else:
            return self._take(data, buffers, digests[DIGEST_BYTES:])
        raise _NoValueError

    def _take(self, data: bytes, buffers: Sequence[bytearray], digest: bytes) -> object:
        try:
            value = Unpickler(data, buffers=buffers).load() if buffers else loads(data)
        except Exception as error:
            self.end(error)
            raise _NoValueError from error
        self.taken, self._digest = self.taken + 1, digest
        self._unreported_values += _REPORTED_PART
        self._unreported_bytes += _REPORTED_PART * (len(data) + sum(map(len, buffers)))
        if self._unreported_values >= BUFFER_VALUES or self._unreported_bytes >= BUFFER_BYTES:
            self._unreported_values = self._unreported_bytes = 0
            self._tell(TAKEN)
        return value

    def _connect(self) -> Channel:
        try:
            channel = self._channel = sockets.connect(self.address, stop=self._has_ended)
        except sockets.Gone as gone:
            self.end(self._raised or self.explain(gone))
            raise _NoValueError from gone
        except TimeoutError as stopped:
            raise _NoValueError from stopped
        self._unreported_values = self._unreported_bytes = 0
        if self._ending is not None:  # another thread has closed the stream meanwhile
            self._send_stop()
        channel.send(READ, self.taken, self._token)
        return channel

    def _tell(self, kind: int) -> bool:
        """A broken connection is left for the next read to find, so that no value is lost here."""
        channel = self._channel
        with contextlib.suppress(Closed):
            if channel:
                channel.send(kind, self.taken)
                return True
        return False

    def _send_stop(self) -> bool:
        was_sent = self._tell(STOP)
        self._disconnect()
        return was_sent

    def _disconnect(self) -> None:
        channel, self._channel = self._channel, None
        if channel:
            channel.close()


class _NoValueError(Exception):
    """A connection has ended without giving a value."""
