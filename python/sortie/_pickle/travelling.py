"""Picks the user's modules that go with the calls, for nodes that do not see the script's files.

A top-level module or package travels if the calls, or a module that travels, may import it. Nothing
is imported to find that out. _node/travelled.py is the other end.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import pickle
import stat
import sys
import time
import zlib
from typing import Iterator

from .._node import packages
from .._node.packages import MAX_DATA_BYTES, MAX_SOURCE_BYTES, Files, Package, Sample
from .._node.pickling import PROTOCOL
from . import import_log, owners, source
from .digest import module_files
from .script.base_pickler import UsedModules

# A package may hold a large data set, so its folders are searched only up to this many entries.
_MAX_ENTRIES = 10_000
# Of the files that a package leaves out, this much is read to compare them with a node's own copy.
_SAMPLED_BYTES = 64 << 20
# Each submit looks for edits to this many of the files that the script has not imported. It looks
# at the others only if it has not done so for a while.
_ALWAYS_WATCHED = 16
_WATCH_SECONDS = 1.0


class Travelling:
    """Follows the modules that one executor's calls may import."""

    def __init__(self, used: UsedModules) -> None:
        self._used = used
        self._packages: dict[str, Package] = {}
        self._watched: list[str] = []
        self._other_versions: list[object] = []
        self._next_look = 0.0
        self._searched: object = None

    def probe(self) -> object:
        """Returns a value that changes when a file that the script has not imported is edited."""
        if len(self._watched) > _ALWAYS_WATCHED and time.monotonic() >= self._next_look:
            self._other_versions = list(map(_version_of, self._watched[_ALWAYS_WATCHED:]))
            self._next_look = time.monotonic() + _WATCH_SECONDS
        return [
            self._used.computes_names,
            self._other_versions,
            *map(_version_of, self._watched[:_ALWAYS_WATCHED]),
        ]

    def packages(self, reached: list[str], script_version: object) -> dict[str, Package]:
        """Returns what travels. It searches again if the probe or `script_version` has changed.

        `reached` are the modules that calls can reach, among those that the script has imported.
        """
        if (script_version, self.probe()) != self._searched:
            self._search(reached)
            self._searched = script_version, self.probe()
        return self._packages

    def _search(self, reached: list[str]) -> None:
        used = self._used
        names = collections.deque([*reached, *sorted(filter(None, used.names | used.imports))])
        if used.is_dynamic:  # the module that it imports may need those that the script imports
            names += [name for name, _ in source.of_script().import_lines]
        computes_names, has_all = used.computes_names, False
        self._packages, self._watched, self._next_look = {}, [], 0.0
        imported_by_top = collections.defaultdict(list)
        for module in list(sys.modules):
            imported_by_top[module.partition(".")[0]].append(module)
        seen: set[str] = set()
        room = MAX_SOURCE_BYTES
        while names or (computes_names and not has_all):
            if not names:
                names, has_all = collections.deque(module_files.all_modules()), True
                continue
            name = names.popleft().partition(".")[0]
            place = module_files.find(name) if name and name not in seen else None
            seen.add(name)
            paths = (place.folders or [place.file]) if place else []
            if not paths or not import_log.is_outside_libraries(paths[0]):
                continue
            contents = _Contents(name, paths, imported_by_top[name], room)
            room = contents.room
            self._packages[name] = contents.package()
            self._watched += contents.watched
            for text in contents.sources.values():
                imported, may_compute = _imports_in(text)
                names += imported
                computes_names |= may_compute


class _Contents:
    """The files of one top-level module or package, by their paths from the folder above it."""

    def __init__(self, name: str, paths: list[str], imported: list[str], room: int) -> None:
        """`paths` is a module's file or a package's folders. Its sources may take `room` bytes."""
        self.room = room
        self.sources: dict[str, bytes] = {}
        #: The full paths of its folders, and of the files sent that the script has not imported.
        self.watched: list[str] = []
        self._root = os.path.dirname(os.path.abspath(paths[0]))
        self._data: dict[str, bytes] = {}
        self._data_room = MAX_DATA_BYTES
        self._programs: list[str] = []
        self._newest_data = 0, ""
        self._left_out: dict[str, str] = {}  # their full paths
        self._add_imported(imported)
        for path in map(os.path.abspath, paths):
            for file, may_send in self._files_under(path):
                relative = name + file[len(path) :] if file != path else os.path.basename(file)
                with contextlib.suppress(OSError):  # the script could not import or read it either
                    self._add(file, relative, may_send)

    def _add_imported(self, modules: list[str]) -> None:
        """Adds the text that the script has imported, which its files may no longer hold."""
        for module in modules:
            variables = owners.variables_of(sys.modules.get(module))
            spec, file = variables.get("__spec__"), variables.get("__file__") or ""
            if getattr(spec, "name", "") == module and _is_source(file):
                ending = "/__init__.py" if "__path__" in variables else ".py"
                text = source.of_module(module).text
                self.sources[module.replace(".", "/") + ending] = text
                self.room -= len(text)

    def _files_under(self, top: str) -> Iterator[tuple[str, bool]]:
        """Yields the files at or under a path, the nearest first, and whether each may be sent.

        Past the limit, one name stands for a whole folder, or for the rest of a folder.
        """
        paths = [top]
        for path in paths:
            if not os.path.isdir(path):
                yield path, True
            elif len(paths) > _MAX_ENTRIES:
                yield path, False
            else:
                self.watched.append(path)
                names = _shown_names(path)
                paths += [os.path.join(path, each) for each in names[:_MAX_ENTRIES]]
                if len(names) > _MAX_ENTRIES:
                    yield os.path.join(path, names[_MAX_ENTRIES]), False

    def _add(self, file: str, relative: str, may_send: bool) -> None:
        if relative in self.sources or relative in self._data or relative in self._left_out:
            return
        status = os.stat(file)
        if not may_send or status.st_size > (self.room if _is_source(file) else self._data_room):
            self._left_out[relative] = file
        elif stat.S_ISREG(status.st_mode) and _is_source(file):
            self.sources[relative] = _read(file)
            self.room -= status.st_size
            self.watched.append(file)
        elif stat.S_ISREG(status.st_mode):
            self._data[relative] = _read(file)
            self._data_room -= status.st_size
            self.watched.append(file)
            self._programs += [relative] if os.access(file, os.X_OK) else []
            self._newest_data = max(self._newest_data, (status.st_mtime_ns, file))

    def package(self) -> Package:
        length = _SAMPLED_BYTES // max(len(self._left_out), 1)
        left_out = {
            relative: _sample(file, length, _version_of(file))
            for relative, file in self._left_out.items()
        }
        files = Files(
            dict(sorted({**self.sources, **self._data}.items())), self._programs, left_out
        )
        content = zlib.compress(pickle.dumps(tuple(files), PROTOCOL), 1)
        inode = packages.inode_of(self._root)
        return Package(self._root, inode, self._newest_data, packages.platform(), content)


@functools.lru_cache(maxsize=4 * _MAX_ENTRIES)
def _sample(file: str, length: int, version: object) -> Sample | None:
    return packages.sample(file, length)


def _shown_names(folder: str) -> list[str]:
    """Lists a folder without its hidden files. What may be a module comes first."""
    with contextlib.suppress(OSError):
        names = [each for each in os.listdir(folder) if each[0] != "." and each != "__pycache__"]
        return sorted(names, key=lambda each: (not (each.isidentifier() or _is_source(each)), each))
    return []


@functools.lru_cache(maxsize=4096)
def _imports_in(text: bytes) -> tuple[list[str], bool]:
    """Returns the modules that some code imports by name, and whether it may compute others."""
    code = source.Source(text)
    computes_names = not module_files.IMPORT_FUNCTIONS.isdisjoint(code.used | code.attributes)
    return [name for name, _ in code.import_lines], computes_names


def _is_source(file: str) -> bool:
    return file.endswith(".py")


def _read(file: str) -> bytes:
    with open(file, "rb") as opened:
        return opened.read()


def _version_of(file: str) -> object:
    with contextlib.suppress(OSError):
        status = os.stat(file)
        return status.st_ctime_ns, status.st_size
    return None
