"""Lets `sortie stacks` see where a runner is. internal/system/stacks/runner.go is the other end.

It finds the file among the process's descriptors, so it needs no path and no help from a container.
SIGWINCH and SIGURG are ignored by default, so neither can end a process that is not ready for it.
"""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal

from . import imports

NAME = "sortie-stacks"
#: Is sent only to a thread that waits for a lock, and has taken SIGWINCH without an answer.
WAKE_SIGNAL = 63


def offer(scratch: str) -> None:
    try:
        file = open_nameless(scratch)
    except OSError:
        return  # calls can do without

    def dump_all_threads(*_: object) -> None:
        with contextlib.suppress(Exception):
            faulthandler.dump_traceback(file)

    signal.signal(signal.SIGWINCH, dump_all_threads)
    restart_system_calls()
    imports.after_import("readline", restart_system_calls)  # it puts its own handler in front
    with contextlib.suppress(OSError):  # an emulator may keep it for itself
        signal.signal(WAKE_SIGNAL, lambda *_: None)
    # This one needs no GIL. So it can crash on frames that are changing, and is sent only to a
    # thread that is in C code, and reads no other.
    faulthandler.register(signal.SIGURG, file, all_threads=False)


def restart_system_calls(_: str = "") -> None:
    """Otherwise the signal would fail a read or a write in a C library."""
    signal.siginterrupt(signal.SIGWINCH, False)


def open_nameless(scratch: str) -> int:
    with contextlib.suppress(AttributeError, OSError):  # Pythons built for old systems lack it
        return os.memfd_create(NAME)
    path = os.path.join(scratch, f"{os.urandom(8).hex()}.{NAME}")
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    os.unlink(path)
    return file
