"""Installs each peer in a directory of its own under .tools/peers, without root."""

from __future__ import annotations

import shutil
import subprocess
import sys
from pathlib import Path
from typing import Callable, Sequence

from ..testbed import ROOT, BenchError, check
from .runtimes import Peer

HOME = (ROOT / ".tools").resolve() / "peers"


def programs(peer: Peer) -> Path:
    return HOME / peer.name / ("usr/bin" if peer.debian else "bin")


def python(peer: Peer) -> Path:
    return programs(peer) / "python" if peer.pypi else Path(sys.executable)


def install(peer: Peer) -> str:
    """Installs a peer. Returns the reason if that failed, and otherwise an empty string."""
    try:
        if peer.pypi:
            from_pypi(peer.name, peer.pypi)
        if peer.debian:
            _from_debian(peer.name, peer.debian)
    except (BenchError, OSError, subprocess.TimeoutExpired) as error:
        return f"could not be installed: {error}"
    return ""


def versions(peer: Peer) -> list[str]:
    """Returns the peer's packages with their versions. A .deb has its version in its name."""
    packages = (HOME / peer.name).glob("*.deb")
    return [pin.replace("==", " ") for pin in peer.pypi] + [
        " ".join(package.name.split("_")[:2]) for package in packages
    ]


def missing_mpi(mpi: str) -> str:
    missing = [name for name in [f"mpiexec.{mpi}", f"mpicc.{mpi}"] if not shutil.which(name)]
    return f"needs `{missing[0]}`, which `tests/all` installs" if mpi and missing else ""


def from_pypi(name: str, pins: Sequence[str]) -> Path:
    """Installs packages in a virtual environment, and returns the environment's Python."""

    def fill(prefix: Path) -> None:
        _run(prefix, sys.executable, "-m", "venv", "--without-pip", prefix)
        pip = [sys.executable, "-m", "pip", "--python", prefix / "bin/python"]
        _run(prefix, *pip, "install", "--quiet", "--disable-pip-version-check", *pins)

    return _install_once(name, " ".join(pins), fill) / "bin/python"


def _from_debian(name: str, package: str) -> None:
    def fill(prefix: Path) -> None:
        _run(prefix, "apt-get", "download", package)
        _run(prefix, "dpkg", "--extract", *prefix.glob("*.deb"), prefix)

    _install_once(name, package, fill)


def _install_once(name: str, packages: str, fill: Callable[[Path], None]) -> Path:
    prefix = HOME / name
    stamp = prefix / "packages"  # written last, so that an interrupted install is redone
    if not stamp.exists() or stamp.read_text() != packages:
        print(f"Installing {packages} into {prefix}", file=sys.stderr)
        shutil.rmtree(prefix, ignore_errors=True)
        prefix.mkdir(parents=True)
        fill(prefix)
        stamp.write_text(packages)
    return prefix


def _run(directory: Path, *words: object) -> None:
    command = [str(word) for word in words]
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=900)
    check(done.returncode == 0, done.stderr.strip().rpartition("\n")[2])
