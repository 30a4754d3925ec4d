"""Notices Ctrl-C, even if the script catches it or handles the signal itself."""

from __future__ import annotations

import signal
import subprocess
import traceback
from typing import Callable

from .connection import start_thread


class InterruptWatch:
    """Keeps a small process in the script's process group, which Ctrl-C at the terminal ends.

    The workers of ProcessPoolExecutor notice Ctrl-C in the same way. A signal handler would get in
    the way of the script's own handler, and Python does not tell an exit function why the program
    is ending.
    """

    def __init__(self, count_tasks: Callable[[], int]) -> None:
        self._count_tasks = count_tasks
        self._tasks_at_interrupt = -1
        self._process = subprocess.Popen(
            # With -c, dash would catch SIGINT, and `close` could kill dash before it has reacted.
            ["/bin/sh", "-s"],
            stdin=subprocess.PIPE,
            bufsize=0,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self._thread = start_thread("interrupts", self._wait)

    def _wait(self) -> None:
        if self._process.wait() == -signal.SIGINT:
            self._tasks_at_interrupt = self._count_tasks()

    def close(self) -> bool:
        """Ends the process, and reports whether Ctrl-C came after the last submit."""
        self._process.kill()  # if SIGINT is already on its way, SIGINT still counts
        self._thread.join()
        self.close_pipe()
        return self._tasks_at_interrupt == self._count_tasks()

    def close_pipe(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()


def follows_interrupt(error: BaseException | None) -> bool:
    """Whether an exception is a KeyboardInterrupt, or an exit that Ctrl-C has caused."""
    if isinstance(error, SystemExit):
        handler = getattr(signal.getsignal(signal.SIGINT), "__code__", None)
        frames = traceback.walk_tb(error.__traceback__)
        in_handler = any(frame.f_code is handler for frame, _ in frames)
        return in_handler or follows_interrupt(error.__context__)
    return isinstance(error, KeyboardInterrupt)
