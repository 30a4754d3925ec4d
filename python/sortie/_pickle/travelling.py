"""Picks the user's modules that go with the calls, for nodes that do not see the script's files.

A top-level module or package travels if the calls, or a module that travels, may import it. Nothing
is imported to find that out. _node/travelled.py is the other end.
"""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import stat
import sys
import zlib
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Iterator

from .._node.large import digest
from .._node.pickling import PROTOCOL
from .._node.travelled import MAX_DATA_BYTES, MAX_SOURCE_BYTES, Package, inode_of
from . import import_log, owners, source
from .digest import module_files
from .script.base_pickler import UsedModules

# A package may hold a large data set, so its folders are searched only up to this many entries.
_MAX_ENTRIES = 10_000
# Each submit looks for edits to this many of the modules that only calls import. Edits to the
# others are noticed when the script next imports a module, or runs a cell.
_MAX_WATCHED = 16


class Travelling:
    """Follows the modules that one executor's calls may import."""

    def __init__(self, used: UsedModules) -> None:
        self._used = used
        self._packages: dict[str, Package] = {}
        self._watched: list[str] = []
        self._searched: object = None

    def probe(self) -> object:
        """Returns a value that changes when a module that only calls import is edited."""
        return [
            len(self._used.imports),
            self._used.computes_names,
            *map(_version_of, self._watched),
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
        names = [*reached, *sorted(filter(None, used.names | used.imports))]
        if used.is_dynamic:  # the module that it imports may need those that the script imports
            names += [name for name, _ in source.of_script().import_lines]
        computes_names, has_all = used.computes_names, False
        self._packages, self._watched = {}, []
        seen: set[str] = set()
        room = MAX_SOURCE_BYTES
        while names or (computes_names and not has_all):
            if not names:
                names, has_all = list(module_files.all_modules()), True
                continue
            name = names.pop(0).partition(".")[0]
            place = module_files.find(name) if name and name not in seen else None
            seen.add(name)
            paths = (place.folders or [place.file]) if place else []
            if not paths or not import_log.is_outside_libraries(paths[0]):
                continue
            contents = _Contents(name, paths, room)
            room = contents.room
            self._packages[name] = contents.package()
            self._watched = [*self._watched, *contents.unimported][:_MAX_WATCHED]
            for text in contents.sources.values():
                imported, may_compute = _imports_in(text)
                names += imported
                computes_names |= may_compute


class _Contents:
    """The files of one top-level module or package, by their paths from the folder above it."""

    def __init__(self, name: str, paths: list[str], room: int) -> None:
        """`paths` is a module's file or a package's folders. Its sources may take `room` bytes."""
        self.room = room
        self.sources: dict[str, bytes] = {}
        #: The full paths of the sources that the script has not imported.
        self.unimported: list[str] = []
        self._name = name
        self._root = os.path.dirname(os.path.abspath(paths[0]))
        self._data: dict[str, str] | None = {}  # None once there is too much
        self._data_bytes = 0
        self._is_whole = True
        self._add_imported()
        for path in map(os.path.abspath, paths):
            for file in self._files_under(path):
                with contextlib.suppress(OSError):  # the script could not import or read it either
                    self._add(file, name + file[len(path) :] if file != path else "")

    def _add_imported(self) -> None:
        """Adds the text that the script has imported, which its files may no longer hold."""
        for module in list(sys.modules):
            if module.partition(".")[0] == self._name:
                variables = owners.variables_of(sys.modules[module])
                spec, file = variables.get("__spec__"), variables.get("__file__") or ""
                if getattr(spec, "name", "") == module and file.endswith(".py"):
                    ending = "/__init__.py" if "__path__" in variables else ".py"
                    text = source.of_module(module).text
                    self.sources[module.replace(".", "/") + ending] = text
                    self.room -= len(text)

    def _files_under(self, top: str) -> Iterator[str]:
        """Yields the files at or under a path, those that are nearest first."""
        paths = [top]
        for path in paths:
            if not os.path.isdir(path):
                yield path
            elif len(paths) > _MAX_ENTRIES:
                self._is_whole, self._data = False, None
            else:
                with contextlib.suppress(OSError):
                    names = [each for each in os.listdir(path) if each != "__pycache__"]
                    if len(names) > _MAX_ENTRIES:
                        self._is_whole, self._data = False, None
                        names = [each for each in names if each.isidentifier() or _is_source(each)]
                    shown = sorted(each for each in names if not each.startswith("."))
                    paths += [os.path.join(path, each) for each in shown[:_MAX_ENTRIES]]

    def _add(self, file: str, relative: str) -> None:
        relative = relative or os.path.basename(file)
        if relative in self.sources or (self._data is None and not _is_source(file)):
            return
        status = os.stat(file)
        if not stat.S_ISREG(status.st_mode):
            return
        if not _is_source(file):
            self._data_bytes += status.st_size
            if self._data is not None and self._data_bytes <= MAX_DATA_BYTES:
                self._data.setdefault(relative, file)
            else:  # with a part of the data, a search for files would give a wrong answer
                self._is_whole, self._data = False, None
        elif status.st_size > self.room:
            self._is_whole = False
        else:
            self.sources[relative] = _read(file)
            self.unimported.append(file)
            self.room -= status.st_size

    def package(self) -> Package:
        files, programs = dict(self.sources), []
        for relative, file in (self._data or {}).items():
            with contextlib.suppress(OSError):
                files[relative] = _read(file)
                programs += [relative] if os.access(file, os.X_OK) else []
        content = pickle.dumps((sorted(files.items()), programs), PROTOCOL)
        is_compiled = any(name.endswith(tuple(EXTENSION_SUFFIXES)) for name in files)
        packed = digest([content]), zlib.compress(content, 1)
        return Package(self._root, inode_of(self._root), *packed, self._is_whole, is_compiled)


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
