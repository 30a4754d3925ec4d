"""Finds the modules, such as rioxarray, that the script imports only to extend others."""

from __future__ import annotations

import sys
from typing import Iterator

from . import owners, source

# Nearly every library uses these, and a rank must start MPI for itself.
_NO_HOSTS = frozenset({"numpy", "sortie", "mpi4py"})


def unused_imports() -> Iterator[tuple[str, str]]:
    """Yields each such module with a package that it may extend, and that the script uses too."""
    script = source.of_script()
    used = {
        module.partition(".")[0]
        for name, (module, _) in script.imports.items()
        if name in script.used
    }
    hosts = {name for name in used - _NO_HOSTS if owners.is_library(name) or owners.is_users(name)}
    for name, (module, attribute) in script.imports.items() if hosts else ():
        plugin = f"{module}.{attribute}" if attribute else module
        package = plugin.partition(".")[0]
        if name not in script.used and plugin in sys.modules and package not in _NO_HOSTS:
            for host in sorted(hosts & _packages_used_by(package)):
                yield plugin, host


def _packages_used_by(package: str) -> set[str]:
    return {package} | {
        owners.home_of(value).partition(".")[0]
        for name, variables in owners.importable_modules()
        if name.partition(".")[0] == package
        for value in list(variables.values())
    }
