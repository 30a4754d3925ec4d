"""Gathers what the script has done to its modules. _node/modules.py is the other end."""

from __future__ import annotations

import functools
import itertools
import os
import sys
import threading
from typing import Callable, Container, Protocol

from ..._node.imports import is_loaded
from ..._node.modules import CALL, SETTING, Change, Path, State
from ..._node.packages import Package
from ..._node.pickling import Pickler
from ..._node.settings import SETTINGS, Probe, Setting
from .. import owners, source
from ..script.base_pickler import UsedModules
from ..script.call_pickler import CallPickler
from . import changes
from .changes import Tracked
from .setters import Setters
from .user_modules import UserModule, importers_of

_numbers = itertools.count(1)


class _Travelling(Protocol):
    """`travelling.Travelling`, which is built on this folder."""

    def probe(self) -> object: ...

    def packages(self, reached: list[str], script_version: object) -> dict[str, Package]: ...


class ModuleState:
    """Follows the settings of libraries, and the user's modules that calls can reach.

    `current` runs at every submit, so it first asks quick functions, called probes, whether
    anything may have changed. Only if one of their results differs does it search and pickle again.
    """

    def __init__(self, used: UsedModules, new_pickler: Callable[[], CallPickler]) -> None:
        self._used = used
        self._new_pickler = new_pickler
        #: `sys.path` as the runners get it at their start.
        self.first_path = list(sys.path)
        #: Set before the first submit, if some nodes do not see the script's files.
        self.travelling: _Travelling | None = None
        sized = sys.modules, used.names, used.imported, used.imports, source.notebook_cells()
        self._size_probes: list[Probe] = [each.__len__ for each in sized]
        self._probes = self._size_probes
        # What the probes returned last time.
        self._sizes: list[object] = []
        self._probed: list[object] = []
        self._fields: object = None
        self._settings: dict[str, _Setting] = {}
        self._modules: dict[str, UserModule] = {}
        self._named_packages: set[str] = set()  # the top-level names that calls can reach
        self._imported_by_package: dict[str, list[str]] = {}
        self._listed: object = None  # the script's version when that was listed
        self._libraries: dict[tuple[str, Path], Tracked] = {}
        self._read_globals: list[tuple[str, Path, bool]] = []
        self._setters = Setters(self._new_pickler)
        self._searched: object = None
        self._cells = 0
        self._tracked: list[Tracked] = []
        self._data = b""
        self.number = 0
        self._thread = threading.get_ident()
        #: The random generators of which the state holds copies.
        self.generators: list[object] = []

    def forget_modules(self) -> None:
        """Starts again, after `register_pickle_by_value` has changed which modules nodes import."""
        self._modules.clear()
        self._used.imported.clear()
        self._tracked, self._sizes, self._probed = [], [], []
        self._searched = None

    def has_grown(self) -> bool:
        """Whether calls have used new modules, or the script has imported some, since `current`."""
        return [size() for size in self._size_probes] != self._sizes

    def current(self) -> bytes:
        """Returns the pickle of a `State`. It is the same object until something changes."""
        changed = False
        for module in self._modules.values():
            if module.refresh():
                changed = True
                self._sizes = []
        for tracked in self._tracked:
            changed |= tracked.refresh()
        if changed or [probe() for probe in self._probes] != self._probed:
            self._update()
        if self._setters.waiting and self._setters.refresh():
            self._update()
        return self._data

    def changed_places(self, own: Container[str]) -> list[tuple[str, Path]]:
        """Lists the places whose values are sent, in libraries and in these modules of the user."""
        found = [each.change for each in self._tracked if each.change]
        places = {(each.module, each.path) for each in found}
        kept = [each for each in places if each[0] in own or each[0] not in self._modules]
        return sorted(kept, key=repr)

    def plugins(self) -> set[str]:
        """Names the modules that the script imports only for their effect."""
        return self._setters.plugins

    def setter_calls(self) -> list[bytes]:
        """Returns the pickles of the calls by which the script has configured libraries."""
        return [change.data for change in self._setters.changes.values()]

    def setting_of(self, library: str) -> object:
        return self._settings[library].value if library in self._settings else None

    def _update(self) -> None:
        self._probed = []  # if this raises an error, the next submit must raise it too
        while self.has_grown():  # what the search finds may use more modules
            sizes = [size() for size in self._size_probes]
            self._search()
            self._sizes = sizes
        self._probes = [*self._size_probes, lambda: sys.path[:]]
        self.read_settings()
        self._probes += [probe for setting in self._settings.values() for probe in setting.probes]
        if self.travelling:
            self._probes.append(self.travelling.probe)
        self._pickle()
        self._probed = [probe() for probe in self._probes]

    def read_settings(self) -> None:
        """Reads the settings. A done callback's thread has its own of some, which are ignored."""
        is_elsewhere = threading.get_ident() != self._thread
        for name, setting in SETTINGS.items():
            if name in self._settings and not (is_elsewhere and setting.is_per_thread):
                self._settings[name].refresh()
            elif name not in self._settings and is_loaded(name):
                self._settings[name] = _Setting(name, setting, self._new_pickler)
                self._settings[name].refresh()

    def _search(self) -> None:
        self._setters.search()
        names = [*self._used.names, *self._setters.plugins]
        if self._used.is_dynamic:
            names += [name for name, _ in source.of_script().import_lines]
        self._reach(names)
        cells = len(source.notebook_cells())
        if cells != self._cells:
            self._cells = cells
            for module in self._modules.values():
                module.follow_autoreload()
            self._reach([])
        loads = [(name, module.code.reloads) for name, module in self._modules.items()]
        if self._searched != (cells, loads):
            self._searched = cells, loads
            self._search_sources()
        for name, attribute in list(self._used.imported):
            if name in self._modules:
                self._modules[name].track_imported(attribute)
        for name, path, is_required in [*changes.library_assignments(), *self._read_globals]:
            if (name, path) not in self._libraries:
                self._libraries[name, path] = Tracked(
                    name, path, self._new_pickler, is_required=is_required
                )
        self._tracked = [
            each for module in self._modules.values() for each in module.tracked.values()
        ]
        self._tracked += self._libraries.values()

    def _search_sources(self) -> None:
        """Tracks the values in the user's modules that some source code may have changed."""
        writers = importers_of(self._modules) if self._modules else []
        for module in self._modules.values():
            module.search(writers)
            for (home, name), earlier in module.code.variables.items():
                if home in self._modules:
                    self._modules[home].track_if_other_than(name, earlier)
        read = [each for name in self._modules for each in changes.globals_read_by(name)]
        self._read_globals = [("__main__", (name,), False) for name in read]

    def _reach(self, names: list[str]) -> None:
        """Adds the user's modules among these names, and all that those modules use in turn."""
        names += [each for module in self._modules.values() for each in module.uses()]
        for name in names:
            if name not in self._modules and owners.is_users(name):
                self._modules[name] = UserModule(name, self._new_pickler)
                names += self._modules[name].uses()
        self._named_packages.update(name.partition(".")[0] for name in names if name)

    def _list_imported(self) -> dict[str, list[str]]:
        """Lists what the script has imported of each of the user's packages that calls name."""
        tops = self._named_packages | {name.partition(".")[0] for name in self._used.imports}
        imported: dict[str, list[str]] = {
            top: [] for top in tops if owners.is_users(top) or owners.is_yet_to_import(top)
        }
        for name in list(sys.modules) if imported else ():
            imported.get(name.partition(".")[0], []).append(name)
        return imported

    def _pickle(self) -> None:
        for tracked in self._tracked:
            if tracked.error:
                raise tracked.error
        found = list(self._setters.changes.values())
        found += [each.change for each in self._settings.values() if each.change]
        found += [each.change for each in self._tracked if each.change]
        is_changed = any(change.module in self._modules and change.kind != CALL for change in found)
        version = self._searched, [size() for size in self._size_probes], sys.path[:]
        if not self.travelling and version != self._listed:
            self._imported_by_package, self._listed = self._list_imported(), version
        fields = (
            absolute([entry for entry in sys.path if entry not in self.first_path]),
            {name: module.code for name, module in self._modules.items()},
            self._imported_first() if is_changed else [],
            found,
            self.travelling.packages(list(self._modules), version) if self.travelling else None,
            self._imported_by_package,
        )
        if fields != self._fields:
            self._fields = fields
            self.number = next(_numbers)
            self._data = Pickler().dumps(State(self.number, *fields))
        self.generators = [each for tracked in self._tracked for each in tracked.generators]

    def _imported_first(self) -> list[str]:
        """Lists the user's modules that the script imported before it could have changed any."""
        script = source.of_script()
        own = [name for name, (module, _) in script.imports.items() if owners.is_users(module)]
        first_use = min(
            (script.first_uses.get(name, sys.maxsize) for name in own), default=sys.maxsize
        )
        early = {name for name, line in script.import_lines if line < first_use}
        late = {name for name, line in script.import_lines if line > first_use} - early
        order = list(sys.modules)
        if late & self._modules.keys() and not source.notebook_cells():
            last_early = max((i for i, name in enumerate(order) if name in early), default=-1)
            del order[last_early + 1 :]
        return [name for name in order if name in self._modules]


class _Setting:
    """Follows the setting of one module."""

    def __init__(self, name: str, setting: Setting, new_pickler: Callable[[], CallPickler]) -> None:
        self._name = name
        self._module = sys.modules[name]
        self._new_pickler = new_pickler
        self._read = functools.partial(setting.read, self._module)
        self.probes = setting.probes(self._module) if setting.probes else [self._read]
        self.value: object = self  # no setting equals this, so the first refresh sees a change
        self.change: Change | None = None

    def refresh(self) -> None:
        value = self._read()
        if value != self.value:
            data = self._new_pickler().dumps(value)
            self.value = value
            self.change = Change(SETTING, self._name, (), next(changes.versions), data)


def absolute(path: list[str]) -> list[str]:
    """Makes a `sys.path` absolute, because a task may run in another directory.

    An entry that names no file belongs to an import hook, and stays as it is.
    """
    return [
        os.path.abspath(entry) if not entry or os.path.exists(entry) else entry
        for entry in path
        if isinstance(entry, str)
    ]
