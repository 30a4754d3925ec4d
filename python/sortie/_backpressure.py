"""Makes a script wait when it submits faster than the server takes its tasks."""

from __future__ import annotations

import concurrent.futures
import sys
from typing import Any, Callable

#: The server is asked to confirm after this many bytes. At most twice as many are unconfirmed.
WINDOW_BYTES = 16 << 20
#: About what a task costs on its way, beside its arguments.
TASK_BYTES = 256

_SILENT_SECONDS = 5.0


class Backpressure:
    """The script fills one window while the server takes the one before, so neither is idle."""

    def __init__(self) -> None:
        #: What is left of the window. The sender subtracts from it, and calls `wait` at 0.
        self.room = WINDOW_BYTES
        self._earlier: concurrent.futures.Future[Any] | None = None
        self._overdue: concurrent.futures.Future[Any] | None = None
        self._explained = False

    def wait(self, confirm: Callable[[], concurrent.futures.Future[Any]], may_block: bool) -> None:
        """Opens the next window, once the server has the last but one.

        The future of confirm is done once the server has all tasks so far, or never will.
        A thread that may not block waits only while the server is making progress.
        """
        earlier = self._earlier
        if earlier and not self._is_confirmed(earlier, may_block):
            return
        if self._earlier is earlier:  # or else another thread has opened it
            self._earlier, self.room = confirm(), WINDOW_BYTES

    def _is_confirmed(self, window: concurrent.futures.Future[Any], may_block: bool) -> bool:
        if window is not self._overdue:
            concurrent.futures.wait([window], _SILENT_SECONDS)
        if not window.done():
            self._overdue = window
            if not may_block:
                return False
            self._explain()
            concurrent.futures.wait([window])
        return True

    def _explain(self) -> None:
        if not self._explained:
            self._explained = True
            print(
                "sortie: submitting waits until the server has taken the earlier calls; "
                "`sortie status` says if it is held up",
                file=sys.stderr,
            )
