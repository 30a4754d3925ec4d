"""Lets `sortie stacks` see where a runner is. internal/system/stacks/runner.go is the other end.

On a signal, the runner writes its stacks to a file that has no name. `sortie stacks` finds that
file among the process's descriptors, which works in a container too. SIGWINCH and SIGURG are
ignored by default, so neither signal can end a process that is not ready for it.
"""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal

from . import imports

NAME = "sortie-stacks"
#: Wakes a thread that waits for a lock, and so has not answered SIGWINCH.
WAKE_SIGNAL = 63


def install(scratch: str) -> None:
    try:
        file = open_nameless(scratch)
    except OSError:
        return  # calls work without it

    def dump_all_threads(*_: object) -> None:
        with contextlib.suppress(Exception):
            faulthandler.dump_traceback(file)

    signal.signal(signal.SIGWINCH, dump_all_threads)
    restart_system_calls()
    imports.after_import("readline", restart_system_calls)  # readline installs a handler of its own
    with contextlib.suppress(OSError):  # an emulator may reserve this signal
        signal.signal(WAKE_SIGNAL, lambda *_: None)
    # This handler needs no GIL, so it could crash on frames that are changing. So it reads only its
    # own thread, and SIGURG is sent only to a thread that is in C code.
    faulthandler.register(signal.SIGURG, file, all_threads=False)


def restart_system_calls(_: str = "") -> None:
    """Keeps the signal from interrupting a read or a write in a C library."""
    signal.siginterrupt(signal.SIGWINCH, False)


def open_nameless(scratch: str) -> int:
    with contextlib.suppress(AttributeError, OSError):  # a Python built for old systems lacks it
        return os.memfd_create(NAME)
    path = os.path.join(scratch, f"{os.urandom(8).hex()}.{NAME}")
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    os.unlink(path)
    return file
