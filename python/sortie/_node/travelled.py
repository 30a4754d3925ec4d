"""Imports the user's modules that came with the calls, on a node that lacks the script's files.

They are written into the runner's folder, because many tools read a function's source, and many
packages read their own data. _pickle/travelling.py is the other end.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import sys
import zlib
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import NamedTuple, Sequence

from . import scratch

#: The most Python source that travels with one executor's calls, beside what the script imported.
MAX_SOURCE_BYTES = 8 << 20
#: A package's other files travel if they are no larger than this together.
MAX_DATA_BYTES = 2 << 20

_UNSEEN = "the node does not see the script's files"


class Package(NamedTuple):
    """A top-level module or package of the user."""

    #: The folder that holds it, on the script's host.
    root: str
    root_inode: int
    digest: str
    #: A compressed pickle of its files by their paths from the root, and of those that can be run.
    content: bytes
    is_whole: bool
    is_compiled: bool  # it has an extension module, which may not suit the node

    def is_seen(self) -> bool:
        """Whether this node has the script's own folder, and not just a copy at the same path."""
        return inode_of(self.root) == self.root_inode != 0


def inode_of(folder: str) -> int:
    with contextlib.suppress(OSError):
        return os.stat(folder).st_ino
    return 0


class _Copy:
    """Decides from where this runner imports the modules of one package."""

    def __init__(self, name: str, package: Package, folder: str) -> None:
        self.package = package
        files, self._programs = pickle.loads(zlib.decompress(package.content))
        self._files: dict[str, bytes] = dict(files)
        self._scratch = folder
        # The runners of a job share this folder. Its content is fixed by its name.
        self.folder = os.path.join(folder, f"modules-{package.digest[:32]}")
        self._root = self._choose_root(name)

    def _choose_root(self, name: str) -> str | None:
        """Returns None if the node's own installation of the package is to be used."""
        package = self.package
        if package.is_seen():  # and so is the data that lies beside it
            return package.root
        own = _finder.ask_others(name)
        if own is None or not own.has_location:
            return self.folder
        path = own.origin or ""
        root = os.path.dirname(os.path.dirname(path) if own.submodule_search_locations else path)
        is_same = all(self._holds(root, each) for each in self._files)
        return None if is_same or package.is_compiled or not package.is_whole else self.folder

    def _holds(self, root: str, relative: str) -> bool:
        with contextlib.suppress(OSError), open(os.path.join(root, relative), "rb") as file:
            return file.read() == self._files[relative]
        return False

    def find(self, name: str) -> ModuleSpec | None:
        if self._root is None:
            return None
        root, stem = self._root, name.replace(".", "/")
        sent = next(
            (each for each in (stem + "/__init__.py", stem + ".py") if each in self._files), ""
        )
        if root == self.folder or (sent and not self._holds(root, sent)):
            root = self.folder
            if "." not in name or not os.path.isfile(os.path.join(root, sent)):
                self._write()
        return PathFinder.find_spec(name, [os.path.join(root, *name.split(".")[:-1])])

    def missing_files(self) -> list[str]:
        return [each for each in self._files if not os.path.exists(os.path.join(self.folder, each))]

    def _write(self) -> None:
        """Writes the files that no runner has written yet, or that a cleaner has removed."""
        scratch.make(self._scratch)
        for relative in self.missing_files():
            path = os.path.join(self.folder, relative)
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
            draft = scratch.write(self._scratch, os.urandom(8).hex(), [self._files[relative]])
            os.chmod(draft, 0o700 if relative in self._programs else 0o600)
            os.replace(draft, path)
        PathFinder.invalidate_caches()


class _Finder:
    """An import finder that comes just before the one that searches `sys.path`."""

    def __init__(self) -> None:
        self.scratch = ""
        self.number = -1  # of the state that brought the packages
        self.packages: dict[str, Package] = {}
        self.copies: dict[str, _Copy] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        top = name.partition(".")[0]
        package = self.packages.get(top)
        if package is None:
            return None
        if top not in self.copies or self.copies[top].package != package:
            self.copies[top] = _Copy(top, package, self.scratch)
        return self.copies[top].find(name)

    def ask_others(self, name: str) -> ModuleSpec | None:
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        finders = [each for each in others if hasattr(each, "find_spec")]
        return next(filter(None, (each.find_spec(name, None) for each in finders)), None)


_finder = _Finder()


def set_folder(folder: str) -> None:
    _finder.scratch = folder


def take(packages: dict[str, Package], number: int) -> None:
    """Makes later imports find the packages of a state, unless a newer state has come."""
    if packages and number > _finder.number:
        _finder.number, _finder.packages = number, packages
        if _finder not in sys.meta_path:
            sys.meta_path.insert(sys.meta_path.index(PathFinder), _finder)


def is_unseen(module: str) -> bool:
    """Whether a module has travelled, and a file at its path is therefore not the script's."""
    package = _finder.packages.get(module.partition(".")[0])
    return package is not None and not package.is_seen()


def explain(error: BaseException, message: str) -> str:
    """Returns an error's message, with advice if it is about something that did not travel."""
    name = (error.name or "").partition(".")[0] if isinstance(error, ModuleNotFoundError) else ""
    if name in _finder.packages and not _finder.packages[name].is_whole:
        return (
            f"{message}; {_UNSEEN}, and {name} is too large to be sent whole, so install it there"
        )
    for copy in _finder.copies.values():
        # The worker takes a missing file in the runner's folder for the work of a cleaner. So such
        # a file is named as the script knows it, unless a cleaner has really been at work.
        if copy.folder in message and not copy.missing_files():
            message = message.replace(copy.folder, copy.package.root)
            if isinstance(error, OSError):
                limit = f"{MAX_DATA_BYTES >> 20}M"
                message += (
                    f"; {_UNSEEN}, and is sent only modules and up to {limit} of a package's data, "
                    "so name other files in `reads`"
                )
    return message
