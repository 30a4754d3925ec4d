"""Finds out whether a call that runs again for its lost value has other files than it first had.

A value that differs by chance may replace the lost one, but a value made from changed files must
not. An audit hook cannot be removed, so such a call has a runner of its own.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import itertools
import os
import sys
from pathlib import PurePath
from types import FrameType, ModuleType
from typing import Any, Iterator, Sequence

from . import payload
from .pickling import Inputs

# A file server's clock may be behind the node's, and some keep only whole seconds.
CLOCK_MARGIN = 2.0
# This bounds the objects among a call's arguments that are searched for paths.
MAX_OBJECTS = 10_000

_SPAWNS = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork", "os.forkpty"}
_LISTS = {"os.listdir", "os.scandir"}
_EVENTS = {"open", "sqlite3.connect", "os.mkdir", "os.rename", *_SPAWNS, *_LISTS}


class WatchedSession(payload.Session):
    """A session that notes which files its call reads, from the initializer on."""

    def __init__(self, setup: bytes, scratch: str, in_container: bool, first_began: float) -> None:
        self.watch = Watch(first_began - CLOCK_MARGIN, scratch)
        sys.addaudithook(self.watch.hear)
        super().__init__(setup, scratch, in_container)

    def _unpickle(
        self, data: bytes, arguments: bytes, parts: Sequence[str], inputs: Inputs
    ) -> tuple[Any, tuple[Any, ...]]:
        function, call = super()._unpickle(data, arguments, parts, inputs)
        mode, args, kwargs = call
        if mode & payload.PICKLED:
            args, kwargs = list(payload.unpickled(args, kwargs["bundles"])), None
        for name in _names_in([args, kwargs, function.get()]):
            self.watch.note_argument(name)
        return function, call


class Watch:
    """Judges each file when it is opened, because the call may go on to change the file itself."""

    def __init__(self, since: float, scratch: str) -> None:
        self._since = since
        self._own = {scratch, "/proc", "/sys"}  # paths that do not count, with all that is in them
        self._finding = ""
        self._changed_arguments: list[str] = []

    def finding(self) -> str:
        """Says how the call may have had other files, in words that follow its name, or else ""."""
        written = {folder for path in self._own for folder in _upwards(path)}
        for path in self._changed_arguments:
            if path not in written and not self._is_own(path):
                return self._finding or f"is given {path}, which has changed since it first ran"
        return self._finding

    def note_argument(self, name: str) -> None:
        """Takes a text that may be a path, which compiled code could open unheard."""
        with contextlib.suppress(OSError, ValueError):
            path = os.path.abspath(name)
            looks_like_path = os.sep in name and os.path.isdir(os.path.dirname(path))
            if (os.path.lexists(name) or looks_like_path) and self._has_changed(path):
                self._changed_arguments.append(path)

    def hear(self, event: str, args: tuple[Any, ...]) -> None:
        if event not in _EVENTS or self._finding:
            return
        caller = sys._getframe().f_back
        if _is_plumbing(caller, event):
            return
        if event in _SPAWNS:
            self._finding = "starts another process, whose files sortie cannot see"
        elif not isinstance(args[0], int):  # a descriptor was judged when it was opened
            with contextlib.suppress(OSError, ValueError, TypeError):  # the call's own use fails
                self._note_use(event, _absolute(args[0] or "."), args)

    def _note_use(self, event: str, path: str, args: tuple[Any, ...]) -> None:
        if event == "os.rename":
            self._note_read(path)
            self._own.add(_absolute(args[1]))
        elif event == "os.mkdir":
            if not os.path.lexists(path):
                self._own.add(path)
        elif event == "open" and os.path.isdir(path):
            return  # that reads nothing, and `tempfile` does it to make a file without a name
        elif event == "open" and _makes_new_content(path, args[2]):
            self._own.add(path)
        elif event == "open" and args[2] & os.O_ACCMODE == os.O_WRONLY:
            return  # it only adds to the file, as to a log
        elif event != "sqlite3.connect" or args[0] not in ("", ":memory:"):
            self._note_read(path)

    def _note_read(self, path: str) -> None:
        if os.path.basename(os.path.dirname(path)) == "__pycache__":
            path = importlib.util.source_from_cache(path)
        if not self._is_own(path) and not payload.is_installed(path) and self._has_changed(path):
            self._finding = f"reads {path}, which has changed or gone since it first ran"

    def _is_own(self, path: str) -> bool:
        return not self._own.isdisjoint(_upwards(path))

    def _has_changed(self, path: str) -> bool:
        """A missing file may have gone if the nearest folder that exists has changed."""
        found, *folders = filter(os.path.lexists, _upwards(path))
        if os.lstat(found).st_ctime >= self._since and not _is_device(found):
            return True
        if os.path.islink(found) and self._has_changed(os.path.realpath(found)):
            return True
        # A folder's two times differ if it was renamed, and not if only its entries have changed.
        for folder in folders:
            status = os.lstat(folder)
            moved = os.path.islink(folder) or status.st_ctime > status.st_mtime
            if moved and status.st_ctime >= self._since:
                return True
        return False


def _is_device(path: str) -> bool:
    return PurePath(path).parent == PurePath("/dev")


def _makes_new_content(path: str, flags: int) -> bool:
    is_new = bool(flags & os.O_CREAT) and not os.path.exists(path)
    return bool(flags & (os.O_TRUNC | os.O_EXCL)) or is_new


def _is_plumbing(caller: FrameType | None, event: str) -> bool:
    """Whether an event comes from sortie, from a search for modules, or from a library's import."""
    module = caller.f_globals.get("__name__", "") if caller else ""
    if module.startswith("_sortie") or (event in _LISTS and "importlib" in module):
        return True
    while caller and caller.f_code.co_name != "<module>":
        caller = caller.f_back
    return caller is not None and payload.is_installed(caller.f_code.co_filename)


def _absolute(name: Any) -> str:
    return os.path.abspath(os.fsdecode(name))


def _upwards(path: str) -> list[str]:
    return [path, *map(str, PurePath(path).parents)]


def _names_in(objects: list[Any]) -> Iterator[str]:
    """Yields the texts and paths in some objects, the outermost first. The list grows meanwhile."""
    for each in objects:
        inner: Any = ()
        if isinstance(each, (str, PurePath)):
            yield str(each)
        elif isinstance(each, dict):
            inner = each.values()
        elif isinstance(each, (list, tuple, set, frozenset)):
            inner = each
        elif isinstance(each, functools.partial):
            inner = each.func, each.args, each.keywords
        elif not isinstance(each, (type, ModuleType)):
            with contextlib.suppress(AttributeError):  # this passes by a proxy's own __getattr__
                inner = [object.__getattribute__(each, "__dict__")]
        objects.extend(itertools.islice(inner, MAX_OBJECTS - len(objects)))
