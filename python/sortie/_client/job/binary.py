"""Finds the sortie program."""

from __future__ import annotations

import contextlib
import os

from ..errors import ClusterError


def find_binary() -> str:
    """Prefers the program that came with this package, as one on PATH may be another release."""
    named = os.environ.get("SORTIE_BINARY")
    if named:
        return named
    for path in _installed() + [os.path.join(entry, "sortie") for entry in os.get_exec_path()]:
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return os.path.abspath(path)
    raise ClusterError(
        "the sortie program is neither installed with this package nor on PATH; "
        "run `pip install .` in sortie's source, or set SORTIE_BINARY to the program's path"
    )


def _installed() -> list[str]:
    # The installer's record is read directly, because importlib.metadata is slow to import.
    site = os.path.abspath(__file__).rsplit(os.sep, __name__.count(".") + 1)[0]  # holds sortie/
    paths = []
    with contextlib.suppress(OSError):
        for name in os.listdir(site):
            if name.startswith("sortie_hpc-") and name.endswith(".dist-info"):
                paths.append(os.path.join(site, "bin", "sortie"))  # pip install --target
                with open(os.path.join(site, name, "RECORD"), encoding="utf-8") as record:
                    files = [line.rsplit(",", 2)[0] for line in record]
                paths += [os.path.join(site, file) for file in files if file.endswith("/sortie")]
    return paths
