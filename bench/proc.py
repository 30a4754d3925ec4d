"""Reads a process's memory, threads and CPU time from the kernel, rather than from sortie."""

from __future__ import annotations

import time
from pathlib import Path


def field(path: str, name: str) -> str:
    """Returns the value from a file's line `name: value` or `name value`. Empty if absent."""
    for line in Path(path).read_text().splitlines():
        if line.startswith(name):
            return line[len(name) :].lstrip(": \t")
    return ""


def memory_bytes(path: str, name: str) -> int:
    kibibytes, _ = field(path, name).split()
    return int(kibibytes) * 1024


def resident_bytes(pid: int) -> int:
    return memory_bytes(f"/proc/{pid}/status", "VmRSS")


def peak_resident_bytes(pid: int) -> int:
    return memory_bytes(f"/proc/{pid}/status", "VmHWM")


def threads(pid: int) -> int:
    return int(field(f"/proc/{pid}/status", "Threads"))


def cpu_seconds(pid: int) -> float:
    # This is clock_getcpuclockid(3). The ticks in /proc are too coarse for an idle process.
    return time.clock_gettime(~pid << 3 | 2)


def alive(pid: int) -> bool:
    """Counts a zombie as alive until its last thread has exited."""
    try:
        return not field(f"/proc/{pid}/status", "State").startswith("Z") or threads(pid) > 1
    except OSError:
        return False
