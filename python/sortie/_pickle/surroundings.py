"""Picks, from what an import found around it, the things that the script may have changed since."""

from __future__ import annotations

import os
import re

from .. import _import_log
from . import once, source

_QUOTED_NAME = re.compile(rb"""["'](\w+)["']""")


def of_import(module: str) -> tuple[str, dict[bytes, bytes | None], dict[tuple[str, str], bytes]]:
    """Returns the last fields of its `UserCode`."""
    found = _import_log.of_module(module)
    if found is None:
        return "", {}, {}
    script = source.of_script()
    has_moved = "chdir" in script.used | script.attributes or found.directory != os.getcwd()
    # What an inner import changes, the rest of the outer one has read with that change.
    inner = b"\n".join(found.inner)
    variables = {key: data for key, data in found.variables.items() if not _changes(inner, key[1])}
    return found.directory if has_moved else "", _environment(found, inner), variables


def _environment(found: _import_log.Import, inner: bytes) -> dict[bytes, bytes | None]:
    changed = {name for name, _ in found.environment.items() ^ dict(os.environb).items()}
    changed |= {os.fsencode(str(name)) for name in once.variables_set_by_script()}
    quoted = set(_QUOTED_NAME.findall(found.text))
    prefixes = tuple(word for word in quoted if word.endswith(b"_"))
    return {
        name: found.environment.get(name)
        for name in sorted(changed - set(_QUOTED_NAME.findall(inner)))
        if name in quoted or name.startswith(prefixes)
    }


def _changes(text: bytes, variable: str) -> bool:
    """Whether the name is followed by an assignment, or by the call of a method."""
    use = rb"\b%s\b(\[.*\]|\.\w+)*(\.\w+\(|\s*[-+*/|]?=[^=])" % re.escape(variable.encode())
    return bool(re.search(use, text))
