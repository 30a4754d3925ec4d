"""Runs one call of a method."""

from __future__ import annotations

import contextlib
import os
import pickle
import sys
from types import CoroutineType
from typing import Any, Sequence

from .. import errors, large, travelled
from ..exceptions import ActorError
from ..pickling import PROTOCOL, SCALARS, Unpickler, loads
from ..results import ResultPickler
from . import messages
from .caller import CONTINUES
from .messages import Body

# What a method prints beyond this is only in the actor's log.
_MOST_PRINTED = 1 << 20


class _Tee:
    """Passes text on to a stream, and keeps a copy for the future of the running method."""

    def __init__(self, stream: Any) -> None:
        self.texts: list[str] = []
        self._size = 0
        self._stream = stream

    def write(self, text: str) -> Any:
        written = self._stream.write(text)
        if self._size < _MOST_PRINTED:
            self.texts.append(text[: _MOST_PRINTED - self._size])
            self._size += len(text)
        return written

    def take(self) -> str:
        texts, self.texts, self._size = self.texts, [], 0
        return "".join(texts)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class Methods:
    """Runs the calls of one object, on the thread that made it."""

    def __init__(self, instance: object, attempts: dict[tuple[int, int], int]) -> None:
        self._instance = instance
        #: For each task that has called a method which must not be repeated, its attempt.
        self.attempts = attempts
        self._idempotent = frozenset(getattr(instance, "idempotent_methods", ()))
        self._stdout, self._stderr = _Tee(sys.stdout), _Tee(sys.stderr)
        sys.stdout, sys.stderr = self._stdout, self._stderr
        self._loop: Any = None
        self._pid = os.getpid()

    def run(self, kind: int, data: bytes, buffers: Sequence[bytearray]) -> Body:
        """Returns the reply. It never raises, as any exception is part of the reply."""
        try:
            reply = _pickled(self._call(*_unpickled(kind, data, buffers)))
            if travelled.finder.packages:
                travelled.check_written()
        except BaseException as error:
            travelled.keep_written()
            report = bytes(errors.report(error)[0][0])
            with contextlib.suppress(OSError, ValueError):  # the method may have closed stderr
                print(errors.Raised(*pickle.loads(report)).traceback, end="", file=sys.stderr)
            reply = messages.RAISED, report, ()
        if os.getpid() != self._pid:
            os._exit(0)  # this is a child that the method forked, which must not reply
        if self._stdout.texts or self._stderr.texts:
            printed = self._stdout.take(), self._stderr.take(), reply[1]
            return reply[0] | messages.PRINTED, pickle.dumps(printed, PROTOCOL), reply[2]
        return reply

    def _call(self, name: str, args: Any, kwargs: Any, origins: messages.Origins) -> object:
        if origins and name not in self._idempotent:
            for origin in origins:
                self._refuse_repeat(name, *origin)
        if name == CONTINUES:
            return None
        return self.call(name, *args, **kwargs)

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> object:
        value = getattr(self._instance, name)(*args, **kwargs)
        return self._finish(value) if type(value) is CoroutineType else value

    def drop_object(self) -> None:
        self._instance = None

    def _refuse_repeat(self, name: str, job: int, index: int, attempt: int) -> None:
        """A task that runs again makes its calls again, and the object has had some of them."""
        earlier = self.attempts.setdefault((job, index), attempt)
        if earlier == attempt and name == CONTINUES:
            del self.attempts[job, index]
        elif earlier != attempt and name != CONTINUES:
            cls = type(self._instance).__name__
            raise ActorError(
                f"{cls}.{name} was not called, because it comes from attempt {attempt} of task "
                f"{index} of job {job}, and the actor has run calls of attempt {earlier}, "
                "which would then count twice; "
                f"if repeating them does no harm, list those methods in {cls}.idempotent_methods"
            )

    def _finish(self, coroutine: Any) -> object:
        """All coroutines share one event loop, to which the object's clients may be bound."""
        if self._loop is None:
            import asyncio

            self._loop = asyncio.new_event_loop()
        return self._loop.run_until_complete(coroutine)


def _unpickled(kind: int, data: bytes, buffers: Sequence[bytearray]) -> Any:
    if kind == messages.CALL and not buffers:
        return loads(data)
    data, inputs = pickle.loads(data) if kind == messages.CALL_WITH_INPUTS else (data, ())
    unpickler = Unpickler(data, buffers=buffers)
    unpickler.supplied["input_value"] = lambda position: loads(inputs[position])
    return unpickler.load()


def _pickled(value: object) -> Body:
    if type(value) in SCALARS:
        return messages.VALUE, pickle.dumps(value, PROTOCOL), ()
    buffers: list[large.Piece] = []
    pieces = ResultPickler(large.collecting(buffers)).pieces(value)
    return messages.body_of(messages.VALUE, pieces, buffers, "the method's value")
