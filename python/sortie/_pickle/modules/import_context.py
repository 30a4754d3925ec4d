"""Picks, from what a module found at its import, the things that may have changed since."""

from __future__ import annotations

import os
import re

from .. import import_log, source
from . import run_once

_QUOTED_NAME = re.compile(rb"""["'](\w+)["']""")


def of_import(module: str) -> tuple[str, dict[bytes, bytes | None], dict[tuple[str, str], bytes]]:
    """Returns the `directory`, `environment` and `variables` of the module's `UserCode`."""
    found = import_log.of_module(module)
    if found is None:
        return "", {}, {}
    script = source.of_script()
    has_moved = "chdir" in script.used | script.attributes or found.directory != os.getcwd()
    # If an inner import changes a variable, the rest of the outer import has seen the changed
    # value, and the value from before must not be put back.
    inner = b"\n".join(found.inner)
    variables = {key: data for key, data in found.variables.items() if not _changes(inner, key[1])}
    return found.directory if has_moved else "", _environment(found, inner), variables


def _environment(found: import_log.Import, inner: bytes) -> dict[bytes, bytes | None]:
    """Returns the earlier values of the changed variables that the module's text may name."""
    changed = {name for name, _ in found.environment.items() ^ dict(os.environb).items()}
    changed |= {os.fsencode(str(name)) for name in run_once.variables_set_by_script()}
    quoted = set(_QUOTED_NAME.findall(found.text))
    prefixes = tuple(word for word in quoted if word.endswith(b"_"))
    return {
        name: found.environment.get(name)
        for name in sorted(changed - set(_QUOTED_NAME.findall(inner)))
        if name in quoted or name.startswith(prefixes)
    }


def _changes(text: bytes, variable: str) -> bool:
    """Whether a text assigns to a variable, or calls one of its methods."""
    use = rb"\b%s\b(\[.*\]|\.\w+)*(\.\w+\(|\s*[-+*/|]?=[^=])" % re.escape(variable.encode())
    return bool(re.search(use, text))
