"""Runs a trial where it has only loopback, and where nothing that it starts can outlive it."""

from __future__ import annotations

import contextlib
import os
import queue
import re
import signal
import subprocess
import threading
import time
from pathlib import Path
from typing import Iterator, Sequence

from ..testbed import BenchError, Testbed, check

_ENTER = [
    *("setpriv", "--pdeathsig", "KILL"),
    *("unshare", "--map-root-user", "--net", "--ipc", "--uts"),
    *("--pid", "--mount-proc", "--kill-child"),
]
# The shell stays as process 1, to reap orphans. The host is renamed to localhost, because its real
# name may resolve to an interface that the sandbox lacks.
_SCRIPT = """set -e
PATH=$PATH:/usr/sbin:/sbin ip link set lo up
hostname localhost
mount -t tmpfs tmpfs /dev/shm
{setup}
"$@"
exit
"""


class Failed(BenchError):
    """A trial crashed or hung. `output` is the end of what it printed."""

    def __init__(self, cause: str, output: Sequence[str]) -> None:
        super().__init__(cause)
        self.output = "".join(output[-40:])


class Sandbox:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._lines: queue.Queue[str | None] = queue.Queue()
        self._output: list[str] = []
        self.reader = threading.Thread(target=self._read, args=[process.stdout], daemon=True)
        self.reader.start()

    def _read(self, stream: Iterator[str]) -> None:
        for line in stream:
            self._lines.put(line)
        self._lines.put(None)

    def next_figure(self, timeout: float) -> float:
        deadline = time.monotonic() + timeout
        while True:
            try:
                line = self._lines.get(timeout=max(deadline - time.monotonic(), 0))
            except queue.Empty:
                raise Failed(f"gave no figure within {timeout:g} s", self._output) from None
            if line is None:
                raise Failed(f"failed: {self._last_error()}", self._output)
            if figure := re.fullmatch(r"figure (\S+)\s*", line):
                return float(figure[1])
            if line.strip():
                self._output.append(line)

    def _last_error(self) -> str:
        errors = [line for line in self._output if re.match(r"[\w.]+(Error|Exception)\b", line)]
        return (errors or self._output or ["it printed nothing"])[-1].strip()[:200]


def require(testbed: Testbed) -> None:
    check(
        not testbed.scratch.is_relative_to("/dev/shm"),
        "$TMPDIR is in /dev/shm, which each trial replaces; name a directory on a disk",
    )
    try:
        testbed.run(*_ENTER, "bash", "-c", _SCRIPT.format(setup=""), "trial", "true")
    except (BenchError, OSError) as error:
        raise BenchError(
            "the trials need user namespaces, and the programs unshare, setpriv and ip, so that no "
            f"peer can reach the network: {str(error).strip().splitlines()[-1]}"
        ) from None


@contextlib.contextmanager
def sandbox(
    command: Sequence[object], setup: str, directory: Path, env: dict[str, str]
) -> Iterator[Sandbox]:
    with subprocess.Popen(
        [*_ENTER, "bash", "-c", _SCRIPT.format(setup=setup), "trial", *map(str, command)],
        cwd=directory,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as process:
        box = Sandbox(process)
        try:
            yield box
        finally:
            _end(process)
            box.reader.join()


def _end(unshare: subprocess.Popen[str]) -> None:
    """Kills the namespace's first process, which exits only after all the others have."""
    first = Path(f"/proc/{unshare.pid}/task/{unshare.pid}/children").read_text().split()
    with contextlib.suppress(ProcessLookupError):
        os.kill(int(first[0]) if first else unshare.pid, signal.SIGKILL)
    unshare.wait()
