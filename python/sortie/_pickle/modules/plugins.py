"""Finds the modules, such as rioxarray, that the script imports only to extend other modules."""

from __future__ import annotations

import sys
from typing import Iterator

from .. import owners, source

# These are neither plugins nor extended by any. Nearly every library uses NumPy, and a rank must
# start MPI for itself.
_NO_HOSTS = frozenset({"numpy", "sortie", "mpi4py"})


def unused_imports() -> Iterator[tuple[str, str]]:
    """Yields each such module, paired with each package in use that it may extend."""
    script = source.of_script()
    used = {
        module.partition(".")[0]
        for name, (module, _) in script.imports.items()
        if name in script.used
    }
    hosts = {name for name in used - _NO_HOSTS if owners.is_library(name) or owners.is_users(name)}
    for name, (module, attribute) in script.imports.items():
        plugin = f"{module}.{attribute}" if attribute else module
        package = plugin.partition(".")[0]
        if hosts and name not in script.used and plugin in sys.modules and package not in _NO_HOSTS:
            for host in sorted(hosts & _packages_used_by(package)):
                yield plugin, host


def _packages_used_by(package: str) -> set[str]:
    return {package} | {
        owners.home_of(value).partition(".")[0]
        for name, variables in owners.importable_modules()
        if name.partition(".")[0] == package
        for value in list(variables.values())
    }
