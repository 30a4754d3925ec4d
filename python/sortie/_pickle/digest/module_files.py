"""Hashes the source of the user's own modules, and finds the modules that they import in turn.

Nothing is imported for that, so it also works for a module that only the calls import.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import glob
import hashlib
import importlib.util
import json
import os
import pathlib
import pkgutil
import re
import sys
import urllib.parse
from importlib.machinery import PathFinder
from typing import Iterable, Iterator, NamedTuple

from ..._node.reducers import travels_by_value
from .. import import_log, owners, source
from ..modules.user_modules import absolute_name
from ..source import syntax
from .mentions import Mentions

#: With one of these, code can import a module whose name it computes.
IMPORT_FUNCTIONS = frozenset({"import_module", "__import__", "run_module"})


# pip writes such a file for a package that does not come from an index.
_ORIGIN_FILES = "/*.dist-info/direct_url.json"


class ModuleFile(NamedTuple):
    #: Comments and layout do not count.
    digest: str
    #: The full names of what it may import.
    imports: frozenset[str]
    #: The names in its code and in its strings.
    words: frozenset[str]
    #: Those of its strings that may name files.
    paths: frozenset[str] = frozenset()


class Place(NamedTuple):
    file: str
    #: The folders of a package's modules.
    folders: list[str]


def is_own(name: str) -> bool:
    """Whether a loaded module is the script or one of the user's modules, and not a library."""
    return name == "__main__" or travels_by_value(name) or owners.is_users(name)


def reached_from(names: Iterable[str], by_computed_name: bool) -> dict[str, ModuleFile]:
    """Returns the user's modules among these names, with all that they may import."""
    waiting = list(names)
    seen: set[str] = set()
    found: dict[str, ModuleFile] = {}
    has_all = False
    while waiting or (by_computed_name and not has_all):
        if not waiting:
            waiting, has_all = list(all_modules()), True
            continue
        name = waiting.pop()
        if name in seen or not name:
            continue
        seen.add(name)
        waiting.append(name.rpartition(".")[0])
        file = _read(name)
        if file:
            found[name] = file
            waiting += file.imports
            by_computed_name |= not IMPORT_FUNCTIONS.isdisjoint(file.words)
    return dict(sorted(found.items()))


def is_findable(name: str) -> bool:
    package = name.partition(".")[0]
    return package in sys.modules or importlib.util.find_spec(package) is not None


@functools.lru_cache(maxsize=None)
def installed_copies() -> dict[str, str]:
    """Hashes the packages that were installed from a folder here or from git, by their names."""
    found: dict[str, str] = {}
    folders = [glob.escape(entry) for entry in sys.path if isinstance(entry, str) and entry]
    for path in [each for folder in folders for each in glob.glob(folder + _ORIGIN_FILES)]:
        with contextlib.suppress(OSError, ValueError, KeyError):
            origin = json.loads(pathlib.Path(path).read_bytes())
            project = urllib.parse.unquote(urllib.parse.urlparse(origin["url"]).path)
            if "vcs_info" in origin or os.path.isdir(project):
                rows = pathlib.Path(path).with_name("RECORD").read_bytes().splitlines()
                rows = sorted(
                    row for row in rows if b"sha256=" in row and b".dist-info/" not in row
                )
                digest = hashlib.sha256(b"".join(rows)).hexdigest()
                for row in rows:
                    found.setdefault(re.split(r"\W", os.fsdecode(row))[0], digest)
    return found


def _read(name: str) -> ModuleFile | None:
    place = find(name)
    if place is None or not os.path.isfile(place.file):
        return None
    package = name if place.folders else name.rpartition(".")[0]
    if name in sys.modules and place.file.endswith(".py"):
        return parse(source.of_module(name).text, package)
    with open(place.file, "rb") as file:
        text = file.read()
    if place.file.endswith(".py"):
        return parse(text, package)
    return ModuleFile(hashlib.sha256(text).hexdigest(), frozenset(), frozenset())


@functools.lru_cache(maxsize=1024)
def parse(text: bytes, package: str) -> ModuleFile:
    tree = syntax.parsed(text)
    code = text
    imports: set[str] = set()
    mentions = Mentions()
    if tree:
        with contextlib.suppress(RecursionError):
            code = ast.dump(tree).encode(errors="surrogatepass")
        docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant):
                if isinstance(node.value, str) and node not in docstrings:
                    mentions.note_text(node.value)
            elif isinstance(node, ast.Import):
                imports.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = absolute_name("." * node.level + (node.module or ""), package)
                imports.update(f"{module}.{alias.name}" for alias in node.names)
    words = frozenset(word.decode() for word in set(re.findall(rb"\w+", code)))
    digest = hashlib.sha256(code).hexdigest()
    return ModuleFile(digest, frozenset(imports), words, frozenset(mentions.texts))


def find(name: str) -> Place | None:
    """Returns where one of the user's modules is, or None for any other name."""
    parent, _, last = name.rpartition(".")
    if name.partition(".")[0] in ("__main__", "sortie", "_sortie", "cloudpickle"):
        return None
    if name in sys.modules:
        variables = owners.variables_of(sys.modules[name])
        place = Place(variables.get("__file__") or "", list(variables.get("__path__") or ()))
    elif parent:
        package = find(parent)
        return _find_in(last, package.folders) if package and package.folders else None
    else:
        try:
            spec = importlib.util.find_spec(name)
        except (ImportError, ValueError):
            return None
        if spec is None:
            return None
        file = spec.origin if spec.has_location else ""
        place = Place(file or "", list(spec.submodule_search_locations or ()))
    paths = [place.file] if place.file else place.folders
    depth = name.count(".") + 1 + bool(place.file and place.folders)
    is_users = any(
        import_log.is_outside_libraries(path)
        and not owners.holds_libraries(path.rsplit(os.sep, depth)[0])
        for path in paths
    )
    return place if is_users or travels_by_value(name) else None


def _find_in(name: str, folders: list[str]) -> Place | None:
    spec = PathFinder.find_spec(name, folders) if name.isidentifier() else None
    if spec is None:
        return None
    inner = [os.path.join(folder, name) for folder in folders]
    is_package = spec.submodule_search_locations is not None
    return Place(spec.origin or "", list(filter(os.path.isdir, inner)) if is_package else [])


def all_modules() -> Iterator[str]:
    """Names every module that the user has on the path, apart from the script."""
    script = os.path.abspath(owners.script_globals().get("__file__") or "")
    folders = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
    folders = [each for each in folders if not owners.holds_libraries(each)]
    names = [each.name for each in pkgutil.iter_modules(folders)]
    # A package without an __init__.py is listed only by its name in the script or in a module.
    names += [name for name in list(sys.modules) if "." not in name and name not in names]
    for name in names:
        place = find(name)
        if place and os.path.abspath(place.file) != script:
            yield name
            names += [each.name for each in pkgutil.iter_modules(place.folders, name + ".")]
