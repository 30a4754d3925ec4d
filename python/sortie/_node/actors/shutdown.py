"""Does for an actor's object what Python does at its exit, which a runner never reaches."""

from __future__ import annotations

import atexit
import gc
import io
import logging
import os
import stat
import threading
from typing import Any, Callable

_WRITERS = io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom
# A longer wait for the object's threads is explained.
_SILENT_SECONDS = 5.0


def finish_work(name: str) -> None:
    """Waits for the threads that are not daemons, and calls the exit handlers."""
    timer = threading.Timer(_SILENT_SECONDS, _explain_wait, [name])
    timer.daemon = True
    timer.start()
    threading._shutdown()  # type: ignore[attr-defined]  # as a child of multiprocessing does
    timer.cancel()
    atexit._run_exitfuncs()


def _explain_wait(name: str) -> None:
    others = [each for each in threading.enumerate() if each is not threading.main_thread()]
    logging.getLogger("sortie").warning(
        "the actor %s cannot stop until these threads of its own have ended: %s; "
        "start a thread with daemon=True if nothing should wait for it",
        name,
        ", ".join(each.name for each in others if not each.daemon),
    )


def release(drop_object: Callable[[], None]) -> None:
    """Frees the object, which closes its files, and writes out the files that stay open."""
    _flush_files()  # a file that is closed by being freed would hide a full disk
    drop_object()
    gc.collect()
    _flush_files()


def _flush_files() -> None:
    for each in gc.get_objects():
        if issubclass(type(each), _WRITERS) and _is_open_on_disk(each):
            each.flush()


def _is_open_on_disk(file: Any) -> bool:
    """Flushing a pipe or a socket could block."""
    try:
        return stat.S_ISREG(os.fstat(file.fileno()).st_mode)
    except (OSError, ValueError, AttributeError):
        return False
