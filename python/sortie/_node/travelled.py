"""Imports the user's modules that came with the calls, on a node that lacks the script's files.

packages.py describes what comes, and module_folder.py where it is put.
"""

from __future__ import annotations

import functools
import os
import sys
import zlib
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import TYPE_CHECKING, Sequence

from . import user_code
from .packages import MAX_DATA_BYTES, Files, Package, platform

if TYPE_CHECKING:
    from .module_folder import ModuleFolder

#: The worker sets this if its node shares no files with the script.
_OWN_ENV_VARIABLE = "SORTIE_OWN_ENV"

_UNSEEN = "the node does not see the script's files"
_JOINED_LATE = (
    f"{_UNSEEN}, and your modules were not sent because its worker joined after the executor had "
    "started; start the executor again"
)


class _Copy:
    """Decides from where this runner imports the modules of one package."""

    def __init__(self, name: str, package: Package, folder: ModuleFolder) -> None:
        self.package = package
        self.is_written = False
        self._name = name
        self._folder = folder
        self._sent_root = folder.path + package.root

    @functools.cached_property
    def files(self) -> Files:
        return self.package.files()

    @functools.cached_property
    def _root(self) -> str | None:
        """Is None if the node's own installation of the package is to be used."""
        package, files = self.package, self.files
        if package.is_seen():  # and so is the data that lies beside it
            return package.root
        own = finder.ask_others(self._name)
        if own is None or not own.has_location:
            return self._sent_root
        path = own.origin or ""
        root = os.path.dirname(os.path.dirname(path) if own.submodule_search_locations else path)
        is_foreign = files.is_compiled() and package.platform != platform()
        differing = files.beyond_the_build(root, files.differences(root), is_foreign)
        if not differing:
            return None
        if not files.left_out and not is_foreign:
            return self._sent_root
        why = "was compiled for another platform" if is_foreign else "is too large to be sent whole"
        # An ImportError could be taken for the lack of an optional module.
        raise RuntimeError(
            f"the copy of {self._name} in {root} on this node differs from yours in "
            f"{differing[0]}, and yours {why}; install your version on the node"
        )

    def find(self, name: str) -> ModuleSpec | None:
        if self._root is None:
            return None
        root, stem = self._root, name.replace(".", "/")
        sent = next(
            (each for each in (stem + "/__init__.py", stem + ".py") if each in self.files.sent), ""
        )
        if root == self._sent_root or (sent and not self.files.is_in(root, sent)):
            root = self._sent_root
            if "." not in name or not os.path.isfile(os.path.join(root, sent)):
                self.write()
        return PathFinder.find_spec(name, [os.path.join(root, *name.split(".")[:-1])])

    def write(self) -> None:
        self.is_written = True
        self._folder.write(self.package.root, self.files)

    def has_been_cleaned(self) -> bool:
        return self.is_written and bool(self._folder.missing(self.package.root, self.files))

    def has_sent(self, path: str) -> bool:
        """Whether a file in the runner's folder is one of the package's, and is unchanged."""
        name = os.path.relpath(path, self._sent_root)
        return name in self.files.sent and self.files.is_in(self._sent_root, name)


class _Finder:
    """An import finder that comes just before the one that searches `sys.path`."""

    def __init__(self) -> None:
        self.scratch = self.home = ""
        self.number = -1  # of the state that brought the packages
        #: The script sends no modules, although this node does not see its files.
        self.is_left_out = False
        #: In that case, the modules that the script has imported of each of the user's packages.
        self.imported: dict[str, list[str]] = {}
        self.packages: dict[str, _Copy] = {}

    @functools.cached_property
    def folder(self) -> ModuleFolder:
        from .module_folder import ModuleFolder

        return ModuleFolder(self.scratch, self.home)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        top = name.partition(".")[0]
        if top in self.imported and name not in self.imported[top]:
            self._refuse_own_copy(name, path)
        copy = self.packages.get(top)
        return copy.find(name) if copy else None

    def _refuse_own_copy(self, name: str, path: Sequence[str] | None) -> None:
        """Nothing says whether the node's copy of a module that only calls import is the user's."""
        own = self.ask_others(name, path)
        if own and (own.origin or "").endswith(".py"):
            raise RuntimeError(f"{own.origin} may differ from your {name}; {_JOINED_LATE}")

    def ask_others(self, name: str, path: Sequence[str] | None = None) -> ModuleSpec | None:
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        finders = [each for each in others if hasattr(each, "find_spec")]
        return next(filter(None, (each.find_spec(name, path) for each in finders)), None)


finder = _Finder()


def set_folder(folder: str) -> None:
    finder.scratch, finder.home = folder, os.getcwd()


def take(packages: dict[str, Package] | None, imported: dict[str, list[str]], number: int) -> None:
    """Makes later imports find the packages of a state, unless a newer state has come."""
    finder.is_left_out = packages is None and _OWN_ENV_VARIABLE in os.environ
    if not (packages or finder.is_left_out) or number <= finder.number:
        return
    finder.imported = imported
    for name, package in (packages or {}).items():
        old = finder.packages.get(name)
        if old is None or old.package != package:
            new = finder.packages[name] = _Copy(name, package, finder.folder)
            # A module that has been imported already reads its new data from the same place.
            if old and finder.folder.remove(old.package.root, old.files):
                new.write()
    finder.number = number
    if finder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)


def is_unseen(module: str) -> bool:
    """Whether a module has travelled, and a file at its path is therefore not the script's."""
    copy = finder.packages.get(module.partition(".")[0])
    return copy is not None and not copy.package.is_seen()


def check_not_outdated(module: ModuleType, code: user_code.UserCode) -> None:
    """Refuses the node's own version of a module, if the script's has not been sent."""
    if finder.is_left_out and module.__file__ != code.file:
        source = zlib.decompress(code.source)
        if source and source != user_code.text_of(module):
            raise RuntimeError(f"{module.__file__} differs from your {code.file}; {_JOINED_LATE}")


def keep_written() -> list[str]:
    """Saves what a call has written beside the modules that were sent, and lists those files."""
    copies = finder.packages.values()
    if not copies:
        return []
    return finder.folder.keep_written(lambda path: any(each.has_sent(path) for each in copies))


def check_written() -> None:
    """Fails a call that has written files which the script would never see."""
    written = keep_written()
    if written:
        raise RuntimeError(
            f"the call wrote {written[0]} beside a copy of your modules, because {_UNSEEN}; "
            f"what it wrote is in {finder.folder.kept} on the node; return the data instead, or "
            "write it to a relative path that you name in `creates`"
        )


def explain(error: BaseException, message: str) -> str:
    """Returns an error's message, with advice if it is about something that did not travel."""
    copies = finder.packages
    if isinstance(error, ModuleNotFoundError):
        name = (error.name or "").partition(".")[0]
        if finder.is_left_out:
            return f"{message}; if that is one of your own modules, {_JOINED_LATE}"
        if name in copies and copies[name].files.left_out:
            advice = f"{name} is too large to be sent whole, so install it there"
            return f"{message}; {_UNSEEN}, and {advice}"
    # The worker takes a missing file in the runner's folder for the work of a cleaner. So such a
    # file is named as the script knows it, unless a cleaner has really been at work.
    if not copies or finder.folder.path not in message:
        return message
    if any(each.has_been_cleaned() for each in copies.values()):
        return message
    message = message.replace(finder.folder.path, "")
    if isinstance(error, OSError):
        message += (
            f"; {_UNSEEN}, and is sent only modules and up to {MAX_DATA_BYTES >> 20}M of a "
            "package's data, so name other files in `reads`"
        )
    return message
