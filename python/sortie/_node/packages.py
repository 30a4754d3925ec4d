"""One of the user's modules or packages as it travels, and how it compares with a node's own copy.

_pickle/travelling.py makes a `Package`, and travelled.py imports from it.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import sys
import zlib
from typing import NamedTuple, Tuple

from .large import digest

#: The most Python source that travels with one executor's calls, beside what the script imported.
MAX_SOURCE_BYTES = 8 << 20
#: The most that travels of a package's other files.
MAX_DATA_BYTES = 2 << 20

_COMPILED = (".so", ".pyd", ".dylib", ".o", ".a")
_TO_BE_COMPILED = (".c", ".cc", ".cpp", ".cu", ".f", ".f90", ".F90", ".pyx", ".rs")

#: Stands for a file that is too large to send: its size, a length, and the digest of that much.
Sample = Tuple[int, int, str]


class Files(NamedTuple):
    """The files of a package, by their paths from the folder above it."""

    sent: dict[str, bytes]
    #: Those of them that can be run.
    programs: list[str]
    #: The files that are too large. A folder that has not been searched has no sample.
    left_out: dict[str, Sample | None]

    def names(self) -> list[str]:
        return [*self.sent, *self.left_out]

    def is_compiled(self) -> bool:
        return any(name.endswith(_COMPILED) for name in self.names())

    def is_in(self, root: str, name: str) -> bool:
        """Whether a folder holds this version of one of the files."""
        path = os.path.join(root, name)
        if name in self.left_out:
            ours = self.left_out[name]
            return ours == sample(path, ours[1]) if ours else os.path.exists(path)
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return file.read(len(self.sent[name]) + 1) == self.sent[name]
        return False

    def differences(self, root: str) -> list[str]:
        return [name for name in self.names() if not self.is_in(root, name)]

    def beyond_the_build(self, root: str, differing: list[str], is_foreign: bool) -> list[str]:
        """Leaves out the differences that two builds of the same version may have.

        Compiled files may differ if the node has their sources to show for them. On a node of
        another platform they must differ, and that node may have been given no sources.
        """
        if is_foreign:
            return [
                name
                for name in differing
                if not name.endswith(_COMPILED)
                and (not name.endswith(_TO_BE_COMPILED) or os.path.exists(os.path.join(root, name)))
            ]
        if any(name.endswith(_TO_BE_COMPILED) for name in self.names()):
            return [name for name in differing if not name.endswith(_COMPILED)]
        return differing


class Package(NamedTuple):
    """A top-level module or package of the user."""

    #: The folder that holds it, on the script's host.
    root: str
    root_inode: int
    #: When the newest of its data files was changed, and that file's full path.
    newest_data: tuple[int, str]
    platform: str
    #: The compressed pickle of its `Files`.
    content: bytes

    def files(self) -> Files:
        return Files(*pickle.loads(zlib.decompress(self.content)))

    def is_seen(self) -> bool:
        """Whether this node has the script's own folder, and not just a copy at the same path."""
        if not inode_of(self.root) == self.root_inode != 0:
            return False
        # Hosts that were cloned from one image have the same inodes, but not the later edits.
        changed, file = self.newest_data
        with contextlib.suppress(OSError):
            return not file or os.stat(file).st_mtime_ns >= changed
        return False


def platform() -> str:
    return f"{sys.platform} {os.uname().machine}"


def inode_of(folder: str) -> int:
    with contextlib.suppress(OSError):
        return os.stat(folder).st_ino
    return 0


def sample(path: str, length: int) -> Sample | None:
    if os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            return size, length, digest([file.read(min(size, length))])
    return None
