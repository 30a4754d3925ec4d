"""Cuts the large pieces out of a call's pickle, and sends each piece to the server only once."""

from __future__ import annotations

import collections
import os
import pickle
import weakref
from typing import Callable, Iterator

from ..._node.large import INLINE_BYTES, Piece, digest, runs_of
from ..._node.pickling import PROTOCOL
from ..job.job import Job
from ..parts import CallParts, Part, Unchanged
from .drafts import find_blob, holds, remove_draft, write_draft

# Each part costs a request and a file, so only this many of a call's buffers get a part each.
_OWN_PARTS = 16
# A part that several calls have used is kept for the next call, even after those calls have ended.
_KEPT_SHARED = 8
_REMEMBERED_KEYS = 256
_SAMPLES, _SAMPLE_BYTES = 64, 64


class PartStore:
    """The parts that one job has on the server."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._stored: weakref.WeakValueDictionary[str, Part] = weakref.WeakValueDictionary()
        self._keys: collections.deque[str] = collections.deque(maxlen=_REMEMBERED_KEYS)
        self._shared: list[Part] = []
        self._latest: list[Part] = []
        self._latest_call: Callable[[], CallParts | None] = lambda: None

    def cut(
        self, pickles: list[list[Piece]], unchanged_before: Unchanged | None
    ) -> tuple[CallParts, bytes]:
        """Returns a call's parts, and the listing from which a runner joins them into pickles.

        The pieces are the script's own memory, so new parts are sent before this returns. A caller
        that passes `unchanged_before` promises that no object has changed since its last call.
        """
        latest = self._latest_call() or CallParts()
        known = latest.unchanged if unchanged_before is None else unchanged_before
        unchanged: Unchanged = {}
        call = CallParts()
        listing: list[bytes | int] = []
        for run in runs_of(pickles, _OWN_PARTS):
            if sum(map(len, run)) <= INLINE_BYTES:
                listing.append(b"".join(run))
                continue
            owner = run[0].obj if isinstance(run[0], memoryview) else run[0]
            cannot_change = len(run) == 1 and (
                unchanged_before is not None or type(run[0]) is bytes
            )
            found = known.get(id(owner)) if cannot_change else None
            part = found[1] if found else self._store(call, run)
            if cannot_change:
                unchanged[id(owner)] = owner, part
            listing.append(len(call.parts))
            call.parts.append(part)

        self._keep(call.parts)
        known.clear()  # so that only the latest call keeps its objects alive
        if unchanged_before is None:
            call.unchanged = unchanged
            self._latest_call = weakref.ref(call)
        else:
            unchanged_before.update(unchanged)
        return call, pickle.dumps(listing, PROTOCOL)

    def _store(self, call: CallParts, run: list[Piece]) -> Part:
        """Returns the part that has this content, and sends the part if it is new.

        Hashing the content takes longer than handing it to a server on this host. So with such a
        server, a sample of the content finds the one part that may be equal, and a comparison with
        that part's file decides.
        """
        if self._job.folder:
            key = digest(_samples(run))
            part = self._stored.get(key)
            if part is None:
                return self._send(call, run, key)
            with self._job.files.watch("reading a large argument"):
                if holds(part.draft, run):
                    return part
                part.blob = part.blob or find_blob(self._job.folder, part.name)
                if holds(part.blob, run):
                    return part
        key = digest(run)
        return self._stored.get(key) or self._send(call, run, key)

    def _send(self, call: CallParts, run: list[Piece], key: str) -> Part:
        self._stored[key] = part = send_part(self._job, run, key)
        size = sum(map(len, run))
        call.new_bytes += size
        self._job.intake.count_part(size)
        return part

    def _keep(self, parts: list[Part]) -> None:
        """Keeps the latest call's parts on the server, and a few parts that calls have shared."""
        reused = [part for part in parts if part.key in self._keys]
        self._keys.extend(part.key for part in parts)
        newest_first = list(dict.fromkeys(reused + self._shared))
        self._shared = newest_first[: max(_KEPT_SHARED, len(reused))]
        self._latest = parts


def send_part(job: Job, run: list[Piece], key: str = "", *, confirm: bool = False) -> Part:
    """Sends a part under a name that is never used again. See `Connection.send_part`."""
    part = Part("sent-" + os.urandom(16).hex(), key)
    if job.folder:
        with job.files.watch("writing a large argument"):
            part.draft = write_draft(job.folder, part.name, run, sync=job.durable)
    try:
        job.connection.send_part(part, run, confirm=confirm)
    except Exception:  # the bridge has gone, or the server has refused the part
        remove_draft(part.draft)
        raise
    return part


def _samples(run: list[Piece]) -> Iterator[Piece]:
    """Yields the length of the run, and then short samples from all over it."""
    size = sum(map(len, run))
    yield b"%d:" % size
    for piece in run:
        for start in range(0, len(piece), size // _SAMPLES):
            yield piece[start : start + _SAMPLE_BYTES]
