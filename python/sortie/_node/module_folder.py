"""The folder in which one runner keeps the user's modules that came with the calls.

The modules are files, because many tools read a function's source, and many packages read their own
data. They lie under the paths that they have on the script's host, so that whatever a call reaches
from a `__file__` is inside the folder. No other runner uses it, so what is new in it after a call
was written by that call.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import time
from importlib.machinery import PathFinder
from importlib.util import cache_from_source
from typing import Callable

from . import scratch
from .packages import Files

_PREFIX, _LOCK = "modules-", ".lock"
# A file that was left out is a link to this. So a search for files finds its name, and fails to
# open it, where it would otherwise give an answer from a part of the data.
_NOWHERE = "/proc/sortie/too-large-to-be-sent"
# A file system's clock may move in steps of this size, and would hide a change within one step.
_CLOCK_STEP_NS = 2_000_000_000


class ModuleFolder:
    def __init__(self, parent: str, home: str) -> None:
        """`parent` is the job's folder on the node, and `home` a folder that outlasts the job."""
        self._parent = parent
        name = os.urandom(6).hex()
        self.path = os.path.join(parent, _PREFIX + name)
        #: Gets a copy of what calls have written.
        self.kept = os.path.join(home, f"sortie-kept-{name}")
        #: The version of each file and folder at the last search.
        self._versions: dict[str, object] = {}
        #: Those that are looked at after each call, which leaves out the many sources.
        self._watched: dict[str, object] = {self.path: None}
        _remove_abandoned(parent)
        self._lock = _lock(self.path + _LOCK, wait=True)

    def write(self, root: str, files: Files) -> None:
        """Writes the files that are missing, which a cleaner may have removed."""
        scratch.make(self._parent)
        for name in self.missing(root, files):
            path = os.path.join(self.path + root, name)
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
            if name in files.left_out:
                with contextlib.suppress(FileExistsError):  # a forked process was quicker
                    os.symlink(_NOWHERE, path)
                continue
            draft = scratch.write(self._parent, os.urandom(8).hex(), [files.sent[name]])
            os.chmod(draft, 0o700 if name in files.programs else 0o600)
            os.replace(draft, path)
        PathFinder.invalidate_caches()

    def missing(self, root: str, files: Files) -> list[str]:
        top = self.path + root
        return [name for name in files.names() if not os.path.lexists(os.path.join(top, name))]

    def remove(self, root: str, files: Files) -> bool:
        """Returns whether any of the files was there."""
        present = set(files.names()).difference(self.missing(root, files))
        for name in present:
            path = os.path.join(self.path + root, name)
            with contextlib.suppress(OSError):
                os.unlink(path)
                if name.endswith(".py"):
                    os.unlink(cache_from_source(path))
        return bool(present)

    def keep_written(self, is_sent: Callable[[str], bool]) -> list[str]:
        """Copies what has been written since the last time, and lists it by the script's paths."""
        if all(_version_of(path) == version for path, version in self._watched.items()):
            return []
        import shutil

        before, self._versions = self._versions, {}
        written = []
        for folder, folders, names in os.walk(self.path):
            folders[:] = [each for each in folders if each != "__pycache__"]
            self._note(folder)
            for path in (os.path.join(folder, name) for name in names):
                has_content = os.path.isfile(path) and os.path.getsize(path) > 0
                if has_content and _version_of(path) != before.get(path) and not is_sent(path):
                    written.append(path[len(self.path) :])
                if not os.path.islink(path):
                    self._note(path)
        self._watched = {path: v for path, v in self._versions.items() if not path.endswith(".py")}
        self._watched.setdefault(self.path, None)
        for path in written:
            with contextlib.suppress(OSError):  # the call fails in any case
                os.makedirs(os.path.dirname(self.kept + path), 0o700, exist_ok=True)
                shutil.copyfile(self.path + path, self.kept + path)
        return written

    def _note(self, path: str) -> None:
        if not path.endswith(".py"):  # the bytecode of a source is valid only for one time
            earlier = time.time_ns() - _CLOCK_STEP_NS
            with contextlib.suppress(OSError):
                os.utime(path, ns=(earlier, earlier))
        self._versions[path] = _version_of(path)


def _version_of(path: str) -> object:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def _lock(path: str, wait: bool) -> int | None:
    """Returns a descriptor that holds a lock, unless the lock is taken or the disk has none."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    except OSError:
        return None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except OSError:
        os.close(descriptor)
        return None
    return descriptor


def _remove_abandoned(parent: str) -> None:
    """Removes the folders of the runners that have ended, of which a job may have thousands."""
    for name in os.listdir(scratch.make(parent)):
        path = os.path.join(parent, name)
        lock = _lock(path, wait=False) if name.startswith(_PREFIX) and _LOCK in name else None
        if lock is not None:
            import shutil

            shutil.rmtree(path[: -len(_LOCK)], ignore_errors=True)
            with contextlib.suppress(OSError):
                os.unlink(path)
            os.close(lock)
