"""What the drivers of command-line tools share."""

from __future__ import annotations

import subprocess
import time
from pathlib import Path

from . import Driver


def run(*words: object) -> str:
    command = [str(word) for word in words]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def numbered_lines(count: int) -> Path:
    lines = Path("lines")
    lines.write_text("".join(f"{number}\n" for number in range(count)))
    return lines


class Tool(Driver):
    def __init__(self, slots: int) -> None:
        self.slots = slots

    def await_slots(self, slots: int) -> None:
        """Does nothing, because a tool keeps no processes between its runs."""

    def start_up_seconds(self) -> float:
        """Returns the quickest of three runs of one command, so as not to subtract too much."""

        def once() -> float:
            began = time.perf_counter()
            self.commands("/bin/true", 1)
            return time.perf_counter() - began

        return min(once() for _ in range(3))
