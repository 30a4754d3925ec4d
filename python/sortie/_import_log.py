"""Notes what each of the user's modules finds when the script imports it.

A runner imports the module again, perhaps much later. By then its file may have been edited, and
the script may have changed the directory or a variable that the module read. For a module that was
imported before sortie, the moment of that import stands in. _node/user_code.py gives the runner's
import the same surroundings.
"""

from __future__ import annotations

import contextlib
import functools
import io
import os
import pickle
import re
import sys
import threading
import time
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, Iterator, NamedTuple, Sequence

STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
# A file that was written just before the script started is no edit, but the start of a process is
# only known to a hundredth of a second.
_START_MARGIN_SECONDS = 0.02
_MAX_VARIABLE_BYTES = 32 << 10
# Pickling another library's object may be slow or have effects, and settings are seldom such.
_PLAIN_PACKAGES = ("builtins", "types", "argparse", "collections", "datetime", "pathlib", "numpy")
READS_MAIN = rb"(import|from)\s+__main__|(modules(\[|\.get\()|import_\w+\()\s*.__main__"


class Import(NamedTuple):
    #: Tells this import from a later one of the same file that passed by the observer.
    spec: ModuleSpec | None
    text: bytes
    directory: str
    environment: dict[bytes, bytes]
    #: The pickles of the small variables that its text names, by their module and name.
    variables: dict[tuple[str, str], bytes]
    #: The texts of the user's modules that were first imported during this import.
    inner: list[bytes]


class _Observer(threading.local):
    """A finder that only passes on what the usual ones find."""

    is_asking = False  # some finders ask all the others in their turn

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package = name.rpartition(".")[0]
        if (
            self.is_asking
            or name == "sortie"
            or (package and not _is_own(sys.modules.get(package)))
        ):
            return None
        self.is_asking = True
        try:
            spec = _ask_finders(name, path, target)
        finally:
            self.is_asking = False
        if spec and _is_own_source(spec) and (name not in sys.modules or target is not None):
            with contextlib.suppress(OSError):  # the import itself will report it
                _note(name, spec)
        return spec


def _ask_finders(
    name: str, path: Sequence[str] | None, target: ModuleType | None
) -> ModuleSpec | None:
    for finder in list(sys.meta_path):
        if not hasattr(finder, "find_spec"):
            return None  # only Python knows how to ask an old finder
        spec = finder.find_spec(name, path, target)
        if spec is not None:
            return spec
    return None


_imports: dict[str, Import] = {}
_own_modules: set[str] = set()


def start() -> None:
    _own_modules.update(name for name, module in list(sys.modules.items()) if _is_own(module))
    for name in _own_modules:
        variables = variables_of(sys.modules.get(name))
        file = variables.get("__file__") or ""
        if file.endswith(".py") and not is_new(file):
            with contextlib.suppress(OSError), open(file, "rb") as opened:
                spec, text = variables.get("__spec__"), opened.read()
                _imports[name] = Import(spec, text, os.getcwd(), dict(os.environb), {}, [])
    sys.meta_path.insert(0, _Observer())


def of_module(name: str) -> Import | None:
    found = _imports.get(name)
    return (
        found if found and found.spec is variables_of(sys.modules[name]).get("__spec__") else None
    )


def has_own_file(name: str) -> bool:
    """Whether an import would run a file of the user's."""
    spec = PathFinder.find_spec(name)
    return spec is not None and _is_own_source(spec)


def is_new(path: str) -> bool:
    """Whether a file has been written since the script started."""
    with contextlib.suppress(OSError):
        return os.stat(path).st_ctime > _start_of_process() + _START_MARGIN_SECONDS
    return False


@functools.lru_cache(maxsize=None)
def _start_of_process() -> float:
    with open("/proc/self/stat", "rb") as file:
        ticks = int(file.read().rpartition(b")")[2].split()[19])
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
    return time.time() - age


def _is_own_source(spec: ModuleSpec) -> bool:
    file = spec.origin or ""
    return file.endswith(".py") and _is_outside_libraries(file)


def _is_outside_libraries(path: str) -> bool:
    return "-packages" + os.sep not in path and not path.startswith(STANDARD_LIBRARY)


def _is_own(module: object) -> bool:
    variables = variables_of(module)
    if str(variables.get("__name__")).partition(".")[0] in ("sortie", "_sortie", "__main__"):
        return False
    place = variables.get("__file__") or next(iter(variables.get("__path__") or ()), None)
    return isinstance(place, str) and _is_outside_libraries(place)


def variables_of(module: object) -> dict[str, Any]:
    """Unlike `vars`, this does not make a lazy module load."""
    is_module = issubclass(type(module), ModuleType)
    return object.__getattribute__(module, "__dict__") if is_module else {}


def _note(name: str, spec: ModuleSpec) -> None:
    with open(spec.origin or "", "rb") as opened:
        text = opened.read()
    names = {word.decode() for word in set(re.findall(rb"\w+", text))}
    modules = [each for each in list(_own_modules) if each.rpartition(".")[2] in names]
    modules += ["__main__"] * bool(re.search(READS_MAIN, text))
    variables = {
        (module, variable): data
        for module in modules
        if module != name
        for variable, data in _small_variables(module, names)
    }
    for outer in list(_imports.values()):
        if getattr(outer.spec, "_initializing", False):
            outer.inner.append(text)
    _imports[name] = Import(spec, text, os.getcwd(), dict(os.environb), variables, [])
    _own_modules.add(name)


def _small_variables(module: str, names: set[str]) -> Iterator[tuple[str, bytes]]:
    variables = variables_of(sys.modules.get(module))
    if getattr(variables.get("__spec__"), "_initializing", False):
        return  # its import has led here, and does so on a runner too
    for name in sorted(names & variables.keys()):
        data = b"" if name.startswith("__") else small_pickle(variables[name])
        if data:
            yield name, data


def small_pickle(value: object) -> bytes:
    """It is empty for a value that is large, or is no plain data."""
    file = _SmallFile()
    with contextlib.suppress(Exception):
        if not callable(value):
            _PlainPickler(file, protocol=5).dump(value)
            return file.getvalue()
    return b""


class _SmallFile(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > _MAX_VARIABLE_BYTES:
            raise pickle.PicklingError
        return super().write(data)


class _PlainPickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        """It leaves out what refers to the script, whose definitions a runner gets later."""
        home = obj.__module__ if callable(obj) else type(obj).__module__
        if home in _own_modules or home.partition(".")[0] in _PLAIN_PACKAGES:
            return NotImplemented
        raise pickle.PicklingError
