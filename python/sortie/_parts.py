"""Cuts what is large out of a call's pickle, so that calls can share it.

A part is a blob that is known by its content. It goes to the server once, and from there once to
each worker.
"""

from __future__ import annotations

import collections
import heapq
import os
import pickle
import weakref
from typing import Callable, Dict, Iterable, Iterator, Sequence, Tuple

from ._drafts import find_blob, holds, remove_draft, write_draft
from ._job import Job
from ._node.large import BUFFER_BYTES, Piece
from ._node.pickling import PROTOCOL
from ._outbox import INLINE_BYTES

# Each part costs a request and a file, so only this many of a call's buffers get their own.
_OWN_PARTS = 16
# Parts that have served several calls stay for the next, which may come after those have ended.
_KEPT_SHARED = 8
_REMEMBERED_KEYS = 256
_SAMPLES, _SAMPLE_BYTES = 64, 64


class Part:
    """The server keeps the blob for as long as this lives, and until its calls have ended."""

    def __init__(self, name: str, key: str, draft: str) -> None:
        self.name = name
        self.key = key  # equal for equal content
        self.draft = draft
        self.blob = ""  # the path that the bridge has given the draft, once that has been looked up


#: The parts of objects that cannot have changed, by id. Holding the object keeps its id its own.
Unchanged = Dict[int, Tuple[object, Part]]


class CallParts:
    """What one call holds until it has ended."""

    def __init__(self) -> None:
        self.parts: list[Part] = []
        self.unchanged: Unchanged = {}
        self.new_bytes = 0  # of the parts that no earlier call had sent


class Parts:
    """The parts that one job has on the server."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._stored: weakref.WeakValueDictionary[str, Part] = weakref.WeakValueDictionary()
        self._keys: collections.deque[str] = collections.deque(maxlen=_REMEMBERED_KEYS)
        self._shared: list[Part] = []
        self._latest: list[Part] = []
        self._latest_call: Callable[[], CallParts | None] = lambda: None

    def cut(self, pickles: list[list[Piece]], steady: Unchanged | None) -> tuple[CallParts, bytes]:
        """Returns a call's parts, and the listing that joins them.

        The pieces are the caller's own memory, so new ones are sent before this returns.
        With steady, the caller vouches that no object has changed since the call before.
        """
        known = (self._latest_call() or CallParts()).unchanged if steady is None else steady
        call = CallParts()
        parts, unchanged = call.parts, call.unchanged
        listing: list[bytes | int] = []
        for run in _runs(pickles):
            if sum(map(len, run)) <= INLINE_BYTES:
                listing.append(b"".join(run))
                continue
            owner = run[0].obj if isinstance(run[0], memoryview) else run[0]
            trusted = len(run) == 1 and (steady is not None or type(run[0]) is bytes)
            found = known.get(id(owner)) if trusted else None
            part = found[1] if found else self._store(call, run)
            if trusted:
                unchanged[id(owner)] = owner, part
            listing.append(len(parts))
            parts.append(part)

        self._keep(parts)
        if steady is None:
            known.clear()  # so that only the latest call keeps its objects alive
            self._latest_call = weakref.ref(call)
        else:
            steady.clear()
            steady.update(unchanged)
            unchanged.clear()
        return call, pickle.dumps(listing, PROTOCOL)

    def _store(self, call: CallParts, run: list[Piece]) -> Part:
        """Hashing costs more than the whole way to a server on this host.

        So there a sample finds the one part that may be the same, and its file settles that.
        """
        if self._job.folder:
            key = _digest(_samples(run))
            part = self._stored.get(key)
            if part is None:
                return self._send(call, run, key, "sent-" + os.urandom(16).hex())
            with self._job.files.watch("reading a large argument"):
                if holds(part.draft, run):
                    return part
                part.blob = part.blob or find_blob(self._job.folder, part.name)
                if holds(part.blob, run):
                    return part
        key = "sent-" + _digest(run)
        return self._stored.get(key) or self._send(call, run, key, key)

    def _send(self, call: CallParts, run: list[Piece], key: str, name: str) -> Part:
        part = Part(name, key, "")
        if self._job.folder:
            with self._job.files.watch("writing a large argument"):
                part.draft = write_draft(self._job.folder, name, run, sync=self._job.durable)
        try:
            self._job.send_part(part, run)
        except Exception:  # the bridge has gone
            remove_draft(part.draft)
            raise
        self._stored[key] = part
        call.new_bytes += sum(map(len, run))
        return part

    def _keep(self, parts: list[Part]) -> None:
        again = [part for part in parts if part.key in self._keys]
        self._keys.extend(part.key for part in parts)
        self._shared = list(dict.fromkeys(again + self._shared))[: max(_KEPT_SHARED, len(again))]
        self._latest = parts


def _digest(pieces: Iterable[Piece]) -> str:
    import hashlib  # slow, and most programs have no large argument

    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def _samples(run: list[Piece]) -> Iterator[Piece]:
    """Their first says how long the run is."""
    size = sum(map(len, run))
    yield b"%d:" % size
    for piece in run:
        for start in range(0, len(piece), size // _SAMPLES):
            yield piece[start : start + _SAMPLE_BYTES]


def _runs(pickles: Sequence[list[Piece]]) -> list[list[Piece]]:
    """Groups pieces. The largest stand alone, and no group spans two pickles."""
    largest = heapq.nlargest(_OWN_PARTS, (piece for each in pickles for piece in each), key=len)
    alone = {id(piece) for piece in largest if len(piece) >= BUFFER_BYTES}
    runs: list[list[Piece]] = []
    for pieces in pickles:
        runs.append([])
        for piece in pieces:
            if id(piece) in alone:
                runs += [[piece], []]
            else:
                runs[-1].append(piece)
    return list(filter(None, runs))
