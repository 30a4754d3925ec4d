"""The progress bar of `Executor.map`."""

from __future__ import annotations

import sys
import threading
from typing import Any, Iterable, Sized


class Progress:
    """Counts items as they finish, even if they have not been read yet. It is thread-safe."""

    def __init__(self, function: object, iterables: tuple[Iterable[Any], ...]) -> None:
        try:
            from tqdm.auto import tqdm
        except ModuleNotFoundError:
            raise ModuleNotFoundError(
                f"progress=True needs tqdm; run: {sys.executable} -m pip install tqdm", name="tqdm"
            ) from None
        lengths = [len(each) for each in iterables if isinstance(each, Sized)]
        self._lock = threading.Lock()
        self._bar = tqdm(
            desc=getattr(function, "__name__", None),
            total=min(lengths, default=None) if len(lengths) == len(iterables) else None,
            miniters=1,  # otherwise tqdm stops drawing single items after a burst
        )

    def set_total(self, total: int) -> None:
        with self._lock:
            self._bar.total = total
        self.advance(0)

    def advance(self, items: int) -> None:
        with self._lock:
            self._bar.update(items)
            if self._bar.n == self._bar.total:
                self._bar.close()

    def complete(self) -> None:
        """Fills the bar. The reader may get the last items before they have been counted."""
        with self._lock:
            self._bar.update((self._bar.total or self._bar.n) - self._bar.n)

    def close(self) -> None:
        with self._lock:
            self._bar.close()
