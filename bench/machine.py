"""The hardware and versions that the figures belong to."""

from __future__ import annotations

import os
import platform
import re
from typing import Sequence

from . import proc
from .testbed import Testbed


def describe(testbed: Testbed, more_versions: Sequence[str] = ()) -> str:
    processor = proc.field("/proc/cpuinfo", "model name") or platform.machine()
    cores = f"{len(os.sched_getaffinity(0))} of {os.cpu_count()} cores"
    memory = proc.memory_bytes("/proc/meminfo", "MemTotal") / 2**30
    file_system = testbed.run("df", "--output=fstype", testbed.scratch).stdout.split()[-1]
    versions = [
        testbed.sortie("--version").stdout.strip(),
        f"Python {platform.python_version()}",
        testbed.run("xargs", "--version").stdout.splitlines()[0],
        f"Linux {platform.release()}",
        *more_versions,
    ]
    # Go records its version in what it builds, and --binary may come from another toolchain.
    compiler = re.search(
        rb"\xff Go buildinf:.{19}(go[\d.]+)", testbed.binary.read_bytes(), re.DOTALL
    )
    if compiler:
        versions.insert(1, compiler[1].decode())
    return (
        f"- Hardware: {processor}, {cores}, {memory:.0f} GiB, journal on {file_system}. "
        f"Load at the start: {os.getloadavg()[0]:.1f}.\n"
        f"- Versions: {', '.join(versions)}."
    )
