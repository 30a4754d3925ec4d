"""Makes a script wait when it submits faster than the server takes its tasks."""

from __future__ import annotations

import concurrent.futures
import sys
from typing import Any, Callable

#: The server is asked to confirm after each window of this many bytes. So at most twice as many
#: bytes are unconfirmed.
WINDOW_BYTES = 16 << 20
#: Roughly the memory that a task takes on its way, apart from its arguments.
TASK_BYTES = 256

_SILENT_SECONDS = 5.0


class Backpressure:
    """The script fills one window while the server takes the window before, so neither idles."""

    def __init__(self) -> None:
        #: What is left of the window. The submitter subtracts from it, and calls `wait` at 0.
        self.room = WINDOW_BYTES
        self._earlier: concurrent.futures.Future[Any] | None = None
        self._overdue: concurrent.futures.Future[Any] | None = None
        self._explained = False

    def wait(self, confirm: Callable[[], concurrent.futures.Future[Any]], may_block: bool) -> None:
        """Opens the next window, once the server has taken the window before the full one.

        `confirm` returns a future that is done once the server has all tasks so far, or will never
        get them. A thread that may not block waits only while the server is making progress.
        """
        earlier = self._earlier
        if earlier and not self._is_confirmed(earlier, may_block):
            return
        if self._earlier is earlier:  # otherwise another thread has opened the window
            self._earlier, self.room = confirm(), WINDOW_BYTES

    def _is_confirmed(self, window: concurrent.futures.Future[Any], may_block: bool) -> bool:
        if window is not self._overdue:
            concurrent.futures.wait([window], _SILENT_SECONDS)
        if not window.done():
            self._overdue = window
            if not may_block:
                return False
            if not self._explained:
                self._explained = True
                print(
                    "sortie: the script is waiting for the server to accept its earlier calls; "
                    "if this goes on, `sortie status` shows what holds up the server",
                    file=sys.stderr,
                )
            concurrent.futures.wait([window])
        return True
