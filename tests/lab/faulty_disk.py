"""A disk that hangs, lags or fails on demand, for tests and benchmarks.

    with FaultyDisk(folder) as disk:
        (disk.path / "file").write_text("goes through FUSE")
        disk.hang()
        (disk.backing / "file").read_text()  # the same files, with no faults
        disk.release()

faulty_fs.py is the file system. It runs as a process of its own, which unmounts and exits when
this one does. Two things differ from a local disk, and are as on NFS: `fstat` fails on a file that
has been removed, and a hung operation may hold up others in the same folder.
"""

from __future__ import annotations

import contextlib
import ctypes.util
import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

OPERATIONS = ("write", "sync", "create", "rename")
ERRORS = ("ENOSPC", "EDQUOT", "EIO", "short")


def missing() -> str | None:
    """Says why there can be no such disk on this machine, if so."""
    if os.geteuid() != 0 or not os.access("/dev/fuse", os.R_OK | os.W_OK):
        return "the faulty disk needs root and /dev/fuse"
    if not ctypes.util.find_library("fuse3") or not importlib.util.find_spec("mfusepy"):
        return "the faulty disk needs libfuse3 and mfusepy"
    return None


class FaultyDisk:
    """Mounts `path`, which passes every operation on to `backing`. Both are made in the folder."""

    def __init__(self, folder: Path) -> None:
        self.path, self.backing = folder / "disk", folder / "backing"
        self.path.mkdir(parents=True)
        self.backing.mkdir()
        self._process = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("faulty_fs.py"), self.backing, self.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd="/",
            env={**os.environ, "FUSE_LIBRARY_NAME": "fuse3"},
            start_new_session=True,  # so that Ctrl-C leaves it to clean up
        )
        try:
            self.heal()  # the first answer comes once it is mounted
        except BaseException:
            self.close()
            raise

    def hang(self, under: Path | None = None, seconds: float = 150, closes: bool = False) -> None:
        """Holds every operation, or those on a path and below it, until `release`.

        A caller that is killed meanwhile stays in state D. No signal can free a test that touches
        the path itself, so the hang also ends after so many seconds. With `closes` it also holds
        the close of any copy of a descriptor, as NFS does while a file has unwritten data.
        """
        place = Path("/", (under or self.path).relative_to(self.path))
        self._ask("hang", under=str(place), seconds=seconds, closes=closes)

    def release(self) -> None:
        self._ask("release")

    def held(self) -> list[tuple[str, Path]]:
        """The operations that hang now, such as ("unlink", path)."""
        return [(name, self.path / path.lstrip("/")) for name, path in self._ask("held")]

    def delay(self, seconds: float) -> None:
        """Slows every operation. Nothing is cached, so each part of a path costs a lookup too."""
        self._ask("delay", seconds=seconds)

    def exceed_quota(self, writes: bool = True, new_files: bool = True) -> None:
        """Refuses every write, every new file, or both, with EDQUOT. `statfs` still shows room."""
        self._ask("exceed_quota", writes=writes, new_files=new_files)

    def fail_at_random(
        self,
        seed: int,
        failures: float = 0.05,
        delays: float = 0.05,
        longest_delay: float = 0.2,
        operations: Sequence[str] = OPERATIONS,
        errors: Sequence[str] = ERRORS,
    ) -> None:
        """Fails one share of the operations, and delays another.

        A short write stores only its first part, and the next write to the file may get ENOSPC.
        A failed sync loses what was written since the last sync, and the next one succeeds, as on
        Linux. The file keeps its size, with zeros in the place of what was appended.
        """
        self._ask(
            "fail_at_random",
            seed=seed,
            failures=failures,
            delays=delays,
            longest_delay=longest_delay,
            operations=list(operations),
            errors=list(errors),
        )

    def lose_unsynced(self, under: Path) -> None:
        """Does to the files below a folder what a crash of their writer's host would."""
        self._ask("lose_unsynced", under=str(self.backing / under.relative_to(self.path)))

    def failures(self) -> dict[str, int]:
        """How often each kind of operation has been made to fail."""
        return dict(self._ask("failures"))

    def heal(self) -> None:
        """Ends every fault."""
        self._ask("heal")

    def close(self) -> None:
        """Unmounts. Whoever still uses the disk gets an error, and so nothing stays hung."""
        self._process.kill()
        with contextlib.suppress(BrokenPipeError):
            self._process.communicate()
        subprocess.run(["umount", "--lazy", "-c", self.path], capture_output=True, check=False)

    def __enter__(self) -> FaultyDisk:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ask(self, command: str, **arguments: object) -> Any:
        assert self._process.stdin and self._process.stdout
        print(json.dumps([command, arguments]), file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        if not answer:
            raise RuntimeError(f"the file system at {self.path} has exited; its stderr says why")
        return json.loads(answer)
