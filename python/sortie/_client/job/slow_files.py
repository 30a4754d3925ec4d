"""Warns when a file in the cluster's directory holds up the script."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from typing import Iterator

from .connection import start_thread

_SILENT_SECONDS = 10


class SlowFiles:
    """Its thread starts with the first file, because most jobs have no large value."""

    def __init__(self) -> None:
        self._under_way: dict[object, tuple[float, str]] = {}
        self._closed = threading.Event()
        self._unstarted = threading.Lock()
        self._thread: threading.Thread | None = None

    @contextlib.contextmanager
    def watch(self, doing: str) -> Iterator[None]:
        """Surrounds a file operation. `doing` names the operation in the warning."""
        if self._unstarted.acquire(blocking=False):
            with contextlib.suppress(RuntimeError):  # no thread can start once Python is exiting
                self._thread = start_thread("files", self._explain)
        key = object()
        try:
            self._under_way[key] = time.monotonic(), doing
            yield
        finally:
            self._under_way.pop(key, None)

    def close(self) -> None:
        self._closed.set()
        if self._thread:
            self._thread.join()

    def _explain(self) -> None:
        while not self._closed.wait(1):
            for key, (began, doing) in self._under_way.copy().items():
                if time.monotonic() - began > _SILENT_SECONDS:
                    self._under_way.pop(key, None)
                    print(
                        f"sortie: still {doing} after {_SILENT_SECONDS}s; "
                        "the cluster's directory may be slow or hung",
                        file=sys.stderr,
                    )
