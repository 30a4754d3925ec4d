"""Runs the generator of a stream, in a runner."""

from __future__ import annotations

import collections
import contextlib
import hashlib
import itertools
import re
import select
import sys
import threading
from types import CoroutineType
from typing import Any, Callable, NamedTuple, Sequence

from .. import arrays, chunks, errors, handles, large, sockets, travelled
from ..channel import Channel, Closed
from ..pickling import script_class
from ..results import ResultPickler
from . import BUFFER_BYTES, BUFFER_VALUES, END, NO_VALUES, RAISED, READ, REFUSED, STOP, VALUE

# A wait for the reader that is longer than this is worth telling the server of.
_LEND_AFTER_SECONDS = 0.05
# The generator may next run code that holds the GIL for long. So it first gives the sending thread
# this much time to pass a value on.
_HAND_OVER_SECONDS = 0.002
# A Unix socket counts as writable while three quarters of its buffer are free, so this much fits.
_SMALL_BYTES = 16 << 10
_THREAD_NAME = "sortie-stream"
_SCRIPT_CLASS = re.compile(script_class.__name__.encode())


class Message(NamedTuple):
    kind: int
    number: int
    data: bytes
    buffers: Sequence[bytes] = ()

    def size(self) -> int:
        return len(self.data) + sum(map(len, self.buffers))


def produce(start: Callable[[], Any]) -> object:
    """Ends as the generator has, with its value or exception, once the reader needs no more."""
    with sockets.listen() as listener, contextlib.closing(Buffer()) as buffer:
        listener.serve(buffer.serve, _THREAD_NAME)
        # The script kills a stopped stream only while that listens, so `finally` gets its time.
        values = _Values(buffer, before_closing=listener.close)
        try:
            returned = values.take_all(start())
            travelled.check_written()
            # The stream has not succeeded until the methods that it has called on actors have.
            late_error = None if buffer.is_stopped else handles.run_at_end(None)
            if late_error:
                raise late_error
        except BaseException as error:
            (raised,), _ = errors.report(error)
            buffer.finish(Message(RAISED, values.count, bytes(raised)))
            raise
        buffer.finish(Message(END, values.count, values.digest))
        return returned


class _Values:
    """Takes values from a generator, and pickles each before the generator can change it."""

    def __init__(self, buffer: Buffer, before_closing: Callable[[], None]) -> None:
        self.count = 0
        self.digest = NO_VALUES
        self._buffer = buffer
        self._before_closing = before_closing

    def take_all(self, source: Any) -> object:
        """Returns what the generator has returned."""
        if type(source) is CoroutineType:
            source = chunks.finish(source)
        if hasattr(source, "__aiter__"):
            chunks.finish(self._take_async(source))
            return None
        try:
            values = iter(source)
        except TypeError as error:
            raise TypeError(
                f"the function of a stream must yield its values, but it returned "
                f"{type(source).__name__}; for a single value, use submit"
            ) from error
        try:
            while True:
                try:
                    value = next(values)
                except StopIteration as end:
                    return end.value
                if not self._add(value):
                    return None
        finally:
            if hasattr(values, "close"):
                values.close()

    async def _take_async(self, source: Any) -> None:
        """The generator need not be closed here, because `asyncio.run` does that."""
        async for value in source:
            if not self._add(value):
                break

    def _add(self, value: object) -> bool:
        """Returns whether the reader wants another value."""
        pieces, buffers = _pickle(ResultPickler, value)
        size = sum(map(len, pieces + buffers))
        large.check_size(size, "a value of the stream", "yield it in several parts")
        may_vary = "torch" in sys.modules or any(map(_SCRIPT_CLASS.search, pieces))
        hashed = _pickle(_HashPickler, value) if may_vary else (pieces, buffers)
        sha256 = hashlib.sha256(self.digest)
        for piece in itertools.chain(*hashed):
            sha256.update(piece)
        data = b"".join([*pieces, self.digest, sha256.digest()])
        message = Message(VALUE, self.count, data, list(map(bytes, buffers)))
        self.count, self.digest = self.count + 1, sha256.digest()
        if self._buffer.add(message):
            return True
        self._before_closing()
        return False


class _HashPickler(ResultPickler):
    """Makes pickles that are only hashed, and that are the same for equal tensors.

    They only name the script's classes, whose definitions depend on what a runner has done before.
    """

    def reduce_class(self, cls: type) -> Any:
        self.classes = {}
        return super().reduce_class(cls)

    def reducer_override(self, obj: Any) -> Any:
        is_tensor = issubclass(type(obj), getattr(sys.modules.get("torch"), "Tensor", ()))
        content = arrays.content_of_tensor(obj) if is_tensor else None
        return (list, (content,)) if content else super().reducer_override(obj)


def _pickle(
    kind: type[ResultPickler], value: object
) -> tuple[list[large.Piece], list[large.Piece]]:
    """Returns the pieces of a value's pickle, and its large buffers."""
    buffers: list[large.Piece] = []
    return kind(large.collecting(buffers)).pieces(value), buffers


class Buffer:
    """The messages that the reader has not taken, and the connection on which they go to it."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._kept: collections.deque[Message] = collections.deque()
        self._kept_bytes = 0
        #: The last of the kept messages, which the current connection has yet to send.
        self._unsent: collections.deque[Message] = collections.deque()
        self._taken = 0
        self._reader: bytes | None = None
        self._channel: Channel | None = None
        self._is_sender_idle = False
        self.is_stopped = False

    def add(self, message: Message) -> bool:
        """Waits until there is room for another value. Returns False if none is wanted."""
        with self._changed:
            # After a retry, the reader has the first values already.
            if message.kind != VALUE or message.number >= self._taken:
                self._kept.append(message)
                self._kept_bytes += message.size()
                if self._channel:
                    self._pass_on(self._channel, message)
        self._wait_for_reader(self._has_room)
        return not self.is_stopped

    def finish(self, message: Message) -> None:
        """Adds the last message, and waits until the reader has it or does not want it."""
        # A generator that was stopped early must not be taken for one that has ended.
        if not self.is_stopped:
            self.add(message)
            self._wait_for_reader(lambda: False)

    def close(self) -> None:
        with self._changed:
            self.is_stopped = True
            self._replace_channel(None)

    def serve(self, channel: Channel) -> None:
        """Follows what one connection says, until that connection ends."""
        with contextlib.suppress(Closed), contextlib.closing(channel):
            kind, taken, token, _ = channel.receive()
            if kind == READ and not self._attach(channel, token, taken):
                channel.send(REFUSED)
                return
            while kind != STOP:
                self._drop_before(taken)
                kind, taken, _, _ = channel.receive()
            self.close()

    def _has_room(self) -> bool:
        return len(self._kept) < BUFFER_VALUES and self._kept_bytes < BUFFER_BYTES

    def _wait_for_reader(self, is_over: Callable[[], bool]) -> None:
        def wait(seconds: float | None) -> bool:
            with self._changed:
                return self._changed.wait_for(lambda: self.is_stopped or is_over(), seconds)

        if not wait(_LEND_AFTER_SECONDS):
            with sockets.waiting_for(None):
                wait(None)

    def _pass_on(self, channel: Channel, message: Message) -> None:
        """Sends a message here if that cannot block, and else leaves it to the sending thread."""
        if self._is_sender_idle and message.size() <= _SMALL_BYTES and _is_writable(channel):
            with contextlib.suppress(Closed):  # the next connection sends it again
                channel.send(*message)
            return
        self._unsent.append(message)
        if self._is_sender_idle:
            self._is_sender_idle = False
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._is_sender_idle, _HAND_OVER_SECONDS)

    def _attach(self, channel: Channel, token: bytes, taken: int) -> bool:
        """Makes a connection the current one, unless it comes from a second reader."""
        with self._changed:
            self._reader = self._reader or token
            if token != self._reader:
                return False
            if taken < self._taken or self.is_stopped:  # the reader has given this connection up
                raise Closed
            self._drop_before(taken)
            self._replace_channel(channel)
            self._unsent.extend(self._kept)
        threading.Thread(target=self._send, args=[channel], name=_THREAD_NAME, daemon=True).start()
        return True

    def _replace_channel(self, channel: Channel | None) -> None:
        if self._channel:
            self._channel.close()
        self._channel, self._is_sender_idle = channel, False
        self._unsent.clear()
        self._changed.notify_all()

    def _drop_before(self, taken: int) -> None:
        with self._changed:
            self._taken = max(self._taken, taken)
            for messages in (self._kept, self._unsent):
                while messages and messages[0].kind == VALUE and messages[0].number < taken:
                    dropped = messages.popleft()
                    self._kept_bytes -= dropped.size() if messages is self._kept else 0
            self._changed.notify_all()

    def _send(self, channel: Channel) -> None:
        with contextlib.suppress(Closed):
            while True:
                channel.send(*self._next_unsent(channel))

    def _next_unsent(self, channel: Channel) -> Message:
        with self._changed:
            while self._channel is channel and not self._unsent:
                self._is_sender_idle = True
                self._changed.notify_all()
                self._changed.wait()
            if self._channel is not channel:
                raise Closed
            return self._unsent.popleft()


def _is_writable(channel: Channel) -> bool:
    poll = select.poll()
    poll.register(channel, select.POLLOUT)
    return bool(poll.poll(0))
