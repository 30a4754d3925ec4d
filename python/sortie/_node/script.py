"""A runner's copy of the script: its globals, functions and classes.

All calls in a runner share one `__main__`, as they would after a fork. A function or class arrives
as a *bundle*, which also holds the variables that it needs: globals, and attributes of the script's
classes. Each variable has a version, which changes when the script changes the variable. The runner
takes a bundle's values only if one of its variables has a new version. Until then, a call sees what
earlier calls left in those variables.

Variables whose values share an object form a *group*. A group is taken or kept as a whole, because
only copies from the same pickle still share the object.

_pickle/script/bundles.py is the other end.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import io
import itertools
import linecache
import pickle
import sys
import weakref
from types import ModuleType
from typing import Any, Callable, Dict, Iterator, NamedTuple, Sequence, Tuple, Union

from . import modules
from .pickling import Unpickler, fingerprint, is_script_class, script_classes

#: A namespace of globals, or a class.
Scope = Union[Dict[str, Any], type]
#: The number of a variable's scope in the script, and its name.
Key = Tuple[int, str]

#: The number of the script's own globals.
MAIN = 0

_KEPT_BUNDLES, _KEPT_BYTES = 64, 256 << 20


class Unbound:
    """Stands for the value of a variable that the script does not have."""


class Group(NamedTuple):
    versions: dict[Key, int]
    #: Whether the bundle's own function holds one of these objects, in a default or a closure.
    private: bool


class _Bound(NamedTuple):
    """How a variable got its current value."""

    version: int
    source: int  # the number of the bundle that gave the value
    has_value: bool
    # When it was last set, and when it last got a new version. The clock ticks for each bundle.
    bound_at: int
    changed_at: int


_namespaces: dict[int, dict[str, Any]] = {}
_classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
_dead_scopes: set[int] = set()  # classes that have been freed, but are still listed in _bound
_bound: dict[Key, _Bound] = {}
# The variables that the initializer has set or changed. The script's values do not replace them.
_pinned: dict[Key, Scope] = {}
_clock = itertools.count()
_bundles: dict[int, Bundle] = {}
# The bundles whose variables are all in place.
_active: set[int] = set()
# Whether a variable takes the script's value only if the script has changed that very variable.
_keeps_changes = False


def make_main(basics: dict[str, Any]) -> None:
    """Replaces the `__main__` that started the runner with an empty module for the script."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(basics, __builtins__=builtins)
    _namespaces[MAIN] = vars(main)


def namespace(number: int, basics: dict[str, Any]) -> dict[str, Any]:
    return _namespaces.setdefault(number, dict(basics))


def make_class(number: int, make: Callable[..., type], *args: Any) -> type:
    identity = args[-2]
    cls = script_classes.get(identity)
    if cls is None:
        with _without_hooks(args):
            cls = script_classes[identity] = make(*args)
    if number not in _classes:
        _classes[number] = cls
        weakref.finalize(cls, _dead_scopes.add, number).atexit = False
    return cls


def _scope(number: int) -> Scope:
    return _namespaces[number] if number in _namespaces else _classes[number]


@contextlib.contextmanager
def _without_hooks(args: tuple[Any, ...]) -> Iterator[None]:
    """Switches off hooks such as `__init_subclass__` while a class is made.

    The script has run those hooks for the class already, and their effects travel as data.
    """
    named = [each for arg in args for each in (arg if isinstance(arg, tuple) else [arg])]
    named = [getattr(each, "__origin__", each) for each in named]
    owners = {base for each in named if isinstance(each, type) for base in each.__mro__}
    hooks = [
        (owner, name, vars(owner)[name])
        for owner in filter(is_script_class, owners)
        for name in _hook_names(owner)
        if name in vars(owner)
    ]
    for owner, name, _ in hooks:
        delattr(owner, name)
    try:
        yield
    finally:
        for owner, name, hook in hooks:
            setattr(owner, name, hook)


def _hook_names(owner: type) -> tuple[str, ...]:
    return ("__new__", "__init__") if issubclass(owner, type) else ("__init_subclass__",)


def fill(obj: object, state: tuple[object, Callable[[object, Any], object], Any]) -> None:
    """Completes a function. Its variables were bound when the first item of `state` was loaded."""
    _, fill_rest, rest = state
    fill_rest(obj, rest)


def fill_class(cls: type, state: tuple[object, dict[str, Any], Sequence[type]]) -> None:
    _, attributes, virtual_subclasses = state
    for name, value in attributes.items():
        if name != "_fields_" or name not in vars(cls):  # ctypes allows it only once
            setattr(cls, name, value)
    for subclass in virtual_subclasses:
        cls.register(subclass)  # type: ignore[attr-defined]


def bind(key: Key, value: object) -> None:
    """Stands in a bundle's pickle for setting a variable. `Bundle` supplies the real function."""
    raise pickle.UnpicklingError("this pickle is part of a bundle")


def load_if_importable(data: bytes) -> object:
    try:
        return Unpickler(data).load()
    except ImportError:
        return Unbound


def add_source(file: str, lines: list[str]) -> None:
    """Lets tracebacks and `inspect` show a cell of a notebook."""
    linecache.cache[file] = sum(map(len, lines)), None, lines, file


def given(position: int) -> object:
    """Stands in a bundle's pickle for the value of a future."""
    raise pickle.UnpicklingError("this pickle is part of a bundle")


class Bundle:
    """A function or class of the script, with its variables as they were at some submit."""

    def __init__(self, number: int, data: bytes, futures: Sequence[object] = ()) -> None:
        self.number = number
        file = io.BytesIO(data)
        groups, self._name = pickle.load(file)
        self._groups = [Group(*group) for group in groups]
        self._versions = {key: v for group in self._groups for key, v in group.versions.items()}
        self._values: dict[Key, object] = {}
        self._scopes: dict[int, Scope] = {}  # this keeps the bundle's classes alive
        self.size = len(data)
        # Each variable is bound as soon as it is loaded, because unpickling a later object may run
        # code of the script that needs it.
        unpickler = Unpickler(file)
        unpickler.supplied = {
            "bind": functools.partial(self._receive, self._outdated()),
            "given": futures.__getitem__,
        }
        self._root = unpickler.load()[0]
        # The last pickle is a tuple, which imports the submodules that the code names.
        while type(unpickler.load()) is not tuple:
            pass
        _active.add(number)

    def value(self) -> Any:
        """Puts the bundle's variables in place, and returns its function or class."""
        if self.number not in _active:
            for key in self._outdated():
                self._bind(key)
            _active.add(self.number)
        return _namespaces[MAIN].get(self._name, self._root) if self._name else self._root

    def is_older_than(self, other: Bundle) -> bool:
        return any(version < other._versions.get(key, 0) for key, version in self._versions.items())

    def _outdated(self) -> set[Key]:
        """Returns the variables that must take this bundle's values."""
        self._now = next(_clock)
        known = {key: _bound[key] for key in self._versions if key in _bound}
        if _keeps_changes:
            same = {key for key, each in known.items() if each.version == self._versions[key]}
            return set(self._versions) - same
        # If one variable has changed, all are taken, because what calls left in the others may have
        # been computed from its old value.
        if any(each.version != self._versions[key] for key, each in known.items()):
            return set(self._versions)
        # The same holds if another bundle has brought such a new value since.
        last_change = max((each.changed_at for each in known.values()), default=-1)
        if any(each.bound_at < last_change for each in known.values()):
            return set(self._versions)
        # A group's values must all come from one pickle.
        outdated: set[Key] = set()
        for versions, private in self._groups:
            sources = {known[key].source if key in known else None for key in versions}
            if None in sources or len(sources | ({self.number} if private else set())) > 1:
                outdated.update(versions)
        return outdated

    def _receive(self, outdated: set[Key], key: Key, value: object) -> None:
        self._values[key] = value
        self._scopes[key[0]] = _scope(key[0])
        if key in outdated:
            self._bind(key)

    def _bind(self, key: Key) -> None:
        value, version, old = self._values[key], self._versions[key], _bound.get(key)
        if key not in _pinned and (value is not Unbound or (old and old.has_value)):
            _assign(self._scopes[key[0]], key[1], modules.resolve(value))
        changed_at = -1
        if old:
            _active.clear()
            changed_at = old.changed_at if old.version == version else self._now
        _bound[key] = _Bound(version, self.number, value is not Unbound, self._now, changed_at)


def _assign(scope: Scope, name: str, value: object) -> None:
    if isinstance(scope, dict):
        if value is Unbound:
            scope.pop(name, None)
        else:
            scope[name] = value
    elif value is not Unbound:
        setattr(scope, name, value)
    elif name in vars(scope):
        delattr(scope, name)


def bundle(number: int, data: bytes, futures: Sequence[object] = ()) -> Bundle:
    """Unpickles a bundle, unless the runner has it."""
    if number not in _bundles:
        new = Bundle(number, data, futures)
        for old in [each for each in _bundles.values() if each.is_older_than(new)]:
            _forget(old.number)
        while (
            len(_bundles) >= _KEPT_BUNDLES or sum(b.size for b in _bundles.values()) > _KEPT_BYTES
        ):
            _forget(next(iter(_bundles)))
        while _dead_scopes:
            dead = _dead_scopes.pop()
            for key in [key for key in _bound if key[0] == dead and dead not in _classes]:
                del _bound[key]
        if futures:  # a bundle with futures serves only one call
            return new
        _bundles[number] = new
    return _bundles[number]


def forget_calls() -> None:
    """Makes every variable take the script's value again, since what calls left may be stale."""
    _bundles.clear()
    _active.clear()
    _bound.update({key: each._replace(version=-1) for key, each in _bound.items()})


def keep_changes() -> None:
    """In an actor, what methods leave in variables is its state, and not a cache to start again."""
    global _keeps_changes
    _keeps_changes = True


def _forget(number: int) -> None:
    del _bundles[number]
    _active.discard(number)


def definition(number: int, data: bytes, futures: Sequence[object]) -> object:
    """Stands in a call's pickle for a function or class of the script."""
    return bundle(number, data, futures).value()


def listed(number: int) -> object:
    """Stands for a bundle that is sent beside the pickle. `load_listed` supplies the real one."""
    raise pickle.UnpicklingError("this pickle needs its list of bundles")


def load_listed(data: bytes, bundles: dict[int, Bundle], *unpickler_args: Any) -> Any:
    unpickler = Unpickler(data, *unpickler_args)
    unpickler.supplied["listed"] = lambda number: bundles[number].value()
    return unpickler.load()


@contextlib.contextmanager
def pinning_changes() -> Iterator[None]:
    """Protects the variables that an initializer sets or changes from the script's values."""
    before = {key: (value, fingerprint(value, inherits=True)) for key, value in _variables()}
    yield
    for key, value in _variables():
        old, state = before.get(key, (Unbound, None))
        if value is not old or fingerprint(value, inherits=True) != state:
            _pinned[key] = _scope(key[0])


def _variables() -> Iterator[tuple[Key, object]]:
    for number, scope in [*_namespaces.items(), *_classes.items()]:
        for name, value in list((scope if isinstance(scope, dict) else vars(scope)).items()):
            if not name.startswith("__"):
                yield (number, name), value
