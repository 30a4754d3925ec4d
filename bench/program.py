"""What `bench/run` and `bench/run peers` share: flags, the binary under test, and exit codes."""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Callable, Iterator

from .testbed import CORES, ROOT, BenchError, Sizes, Testbed


def parse_arguments(parser: argparse.ArgumentParser, rounds: int) -> argparse.Namespace:
    """Adds the shared flags to a parser that has `--quick`."""
    parser.add_argument("--rounds", type=int, metavar="N", help=f"default {rounds}; 1 with --quick")
    parser.add_argument("--binary", type=Path, help="measure this one, and build none")
    arguments = parser.parse_intermixed_args()
    if arguments.rounds is None:
        arguments.rounds = 1 if arguments.quick else rounds
    if arguments.rounds < 1:
        parser.error("--rounds must be 1 or more")
    return arguments


def _build(binary: Path) -> Path:
    """Builds the binary with the same flags as the released wheel."""
    subprocess.run(
        ["go", "build", "-trimpath", "-ldflags=-s -w", "-o", str(binary), "./cmd/sortie"],
        cwd=ROOT,
        env={**os.environ, "CGO_ENABLED": "0"},
        check=True,
    )
    return binary


@contextlib.contextmanager
def open_testbed(binary: Path | None, sizes: Sizes) -> Iterator[Testbed]:
    with tempfile.TemporaryDirectory(prefix="sortie-bench-") as directory:
        scratch = Path(directory)
        binary = binary.resolve() if binary else _build(scratch / "sortie")
        # On a larger machine, a runtime could hide its overhead on the spare cores.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
        yield Testbed(binary, scratch, sizes)


def run(main: Callable[[], None]) -> None:
    for number in signal.SIGTERM, signal.SIGHUP:  # unwind, so that clusters are stopped
        signal.signal(number, signal.default_int_handler)
    try:
        main()
    except (BenchError, OSError, subprocess.SubprocessError) as error:
        sys.exit(f"bench/run: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
