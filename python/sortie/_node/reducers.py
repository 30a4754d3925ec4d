"""How objects travel that cloudpickle refuses, or would change on the way."""

from __future__ import annotations

import contextlib
import enum
import functools
import importlib
import os
import pickle
import struct
import sys
import threading
from types import CodeType, MappingProxyType
from typing import Any, Callable, TypeVar, cast

import cloudpickle

Reducer = Callable[[Any], Any]
F = TypeVar("F", bound=Callable[..., Any])

LRU_CACHE: Any = type(functools.lru_cache(len))


def by_type(function: F) -> F:
    """Caches what a function says about a type, as picklers ask it about every object."""
    return cast(F, functools.lru_cache(maxsize=1024)(function))


@by_type
def reducer_for(kind: type, inherits: bool) -> Reducer | None:
    """Types are known by name, so that no library is imported for their sake."""
    for name in class_names(kind):
        reduce = _ALWAYS.get(name) or (_INHERITED.get(name) if inherits else None)
        if reduce:
            return reduce
    return None


def class_names(kind: type) -> list[str]:
    """Names a class and its bases, each with its top package."""
    return [f"{str(base.__module__).partition('.')[0]}.{base.__name__}" for base in kind.__mro__]


def _reduce_code(code: CodeType) -> Any:
    """Keeps the file's name, for tracebacks."""
    make, fields = cloudpickle.Pickler.dispatch_table[CodeType](code)
    return make, tuple(
        code.co_filename if isinstance(field, str) and field == "<dynamic-code>" else field
        for field in fields
    )


def is_importable(obj: Any) -> bool:
    """Whether a node finds a function or a class by its name."""
    if obj.__module__ == "__main__" or travels_by_value(obj.__module__ or ""):
        return False
    found = sys.modules.get(obj.__module__)
    for name in obj.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is obj


def travels_by_value(module: str) -> bool:
    registered = cloudpickle.list_registry_pickle_by_value()
    return any(module == name or module.startswith(name + ".") for name in registered)


def _reduce_cached_function(function: Any) -> Any:
    if hasattr(function, "__qualname__") and is_importable(function):
        return NotImplemented
    typed = hasattr(function, "cache_parameters") and function.cache_parameters()["typed"]
    return cached_function, (function.__wrapped__, function.cache_info().maxsize, typed)


def cached_function(function: Callable[..., Any], maxsize: int | None, typed: bool) -> object:
    return functools.lru_cache(maxsize, typed)(function)


def _reduce_cached_property(descriptor: Any) -> Any:
    state = {name: value for name, value in vars(descriptor).items() if name != "lock"}
    return type(descriptor), (descriptor.func,), state


def _reduce_proxy(proxy: Any) -> Any:
    """Adds the manager's key, which a child of the script would have had already."""
    make, (*args, keywords) = proxy.__reduce__()
    return connect_proxy, (make, args, {**keywords, "authkey": bytes(proxy._authkey)})


def connect_proxy(make: Callable[..., object], args: list[Any], keywords: dict[str, Any]) -> object:
    import multiprocessing

    if __package__ == "_sortie":  # in a runner, for the proxies that the manager itself hands out
        multiprocessing.current_process().authkey = keywords["authkey"]
    try:
        return make(*args, keywords)
    except (OSError, multiprocessing.AuthenticationError) as error:
        raise ConnectionError(
            f"the manager at {args[1].address!r} cannot be reached from {os.uname().nodename}: "
            f"{error}; keep it running until the calls have ended, and for calls on other nodes "
            "start it as SyncManager(address=(socket.gethostname(), 0))"
        ) from None


def _reduce_text_file(file: Any) -> Any:
    """cloudpickle sends a file's text, so what a call wrote to it would be lost."""
    if not file.closed and file.writable() and file not in (sys.stdout, sys.stderr):
        raise pickle.PicklingError(
            f"the file {getattr(file, 'name', '')!r} is open for writing, and cannot be shared; "
            "pass its path, and open it in the call"
        )
    return NotImplemented


def _reduce_binary_file(file: Any) -> Any:
    if not isinstance(file.name, str):
        return NotImplemented
    return open_at, (os.path.abspath(file.name), file.tell())


def open_at(path: str, position: int) -> object:
    file = open(path, "rb")  # noqa: SIM115
    file.seek(position)
    return file


def _reduce_hdf5(node: Any) -> Any:
    file = node.file
    if file.mode != "r" or not os.path.isfile(file.filename):
        return NotImplemented
    return open_hdf5, (
        os.path.abspath(file.filename),
        None if type(node) is type(file) else node.name,
    )


def open_hdf5(path: str, name: str | None) -> object:
    file = importlib.import_module("h5py").File(path, "r")
    return file if name is None else file[name]


def _reduce_array(array: Any) -> Any:
    """A forked process shares mapped memory, so a copy must not swallow what a call writes."""
    mapped = array
    while hasattr(mapped.base, "base"):
        mapped = mapped.base
    memory = mapped.base.obj if isinstance(mapped.base, memoryview) else mapped.base
    if memory is None or not array.flags.writeable:
        return NotImplemented
    if getattr(mapped, "mode", "") in ("r+", "w+") and os.path.isfile(mapped.filename or ""):
        start = array.ctypes.data - mapped.ctypes.data
        place = os.fspath(mapped.filename), mapped.offset, mapped.nbytes
        return map_array, (type(array), *place, start, array.shape, array.dtype, array.strides)
    shared = class_names(type(memory))[0] == "mmap.mmap" or hasattr(memory, "_wrapper")
    if shared and getattr(mapped, "mode", "") != "c":
        copy = array.view()
        copy.flags.writeable = False
        return read_only, (copy,)
    return NotImplemented


def map_array(
    kind: type, path: str, offset: int, size: int, start: int, shape: Any, dtype: Any, strides: Any
) -> object:
    numpy = importlib.import_module("numpy")
    mapped = numpy.memmap(path, "u1", "r+", offset, (size,))
    array = numpy.ndarray(shape, dtype, mapped, start, strides).view(kind)
    if kind is numpy.memmap:
        vars(array).update(vars(mapped))
    return array


def read_only(array: Any) -> object:
    array.flags.writeable = False
    return array


def _reduce_context_variable(variable: Any) -> Any:
    with contextlib.suppress(LookupError):
        return context_variable, (variable.name, {"default": variable.get()})
    return context_variable, (variable.name, {})


def context_variable(name: str, default: dict[str, Any]) -> object:
    return importlib.import_module("contextvars").ContextVar(name, **default)


def _reduce_thread_local(local: Any) -> Any:
    if type(local) is not threading.local:
        return NotImplemented
    return threading.local, (), dict(vars(local))


def new_lock() -> object:
    return threading.Lock()


def with_enum_members(cls: type, reduction: Any) -> Any:
    """Adds what cloudpickle leaves out of an enum: aliases, and the attributes of its members."""
    if reduction is NotImplemented or len(reduction) <= 2 or not issubclass(cls, enum.Enum):
        return reduction
    make, (bases, name, qualname, _, *ids), (attributes, _), *rest = reduction
    values = {name: member.value for name, member in cls.__members__.items()}
    plain = cls._member_type_  # type: ignore[attr-defined]
    contents = values
    if plain in (int, float, str, bytes):  # such a member may have another value than itself
        contents = {name: plain.__getnewargs__(each)[0] for name, each in cls.__members__.items()}
    attributes = {name: value for name, value in attributes.items() if name not in values}
    args = (make, values, bases, name, qualname, contents, *ids)
    return (make_enum, args, (attributes, _MemberStates(cls)), *rest)


def make_enum(make: Callable[..., Any], values: dict[str, object], *args: Any) -> Any:
    cls = make(*args)
    for name, member in cls.__members__.items():
        if cls._member_type_ is not object and member._value_ != values[name]:
            member._value_ = values[name]
            with contextlib.suppress(TypeError):  # an enum searches for a value that has no hash
                cls._value2member_map_[values[name]] = member
    return cls


class _MemberStates:
    """It is unpickled after its enum has been made, as members may refer to one another."""

    def __init__(self, cls: Any) -> None:
        self._cls = cls

    def __reduce__(self) -> Any:
        return fill_members, ([(each, vars(each)) for each in self._cls.__members__.values()],)


def fill_members(states: list[tuple[object, dict[str, Any]]]) -> None:
    for member, state in states:
        vars(member).update({**state, **vars(member)})


_ALWAYS = MappingProxyType(
    {
        "builtins.code": _reduce_code,
        "functools._lru_cache_wrapper": _reduce_cached_function,
        "functools.cached_property": _reduce_cached_property,
        "multiprocessing.BaseProxy": _reduce_proxy,
        "_io.TextIOWrapper": _reduce_text_file,
        "_struct.Struct": lambda layout: (struct.Struct, (layout.format,)),
        "weakref.WeakKeyDictionary": lambda weak: (type(weak), (dict(weak),)),
        "weakref.WeakValueDictionary": lambda weak: (type(weak), (dict(weak),)),
    }
)

# A process inherits these in a fork, though it could not be sent them as arguments.
_INHERITED = MappingProxyType(
    {
        "_thread.lock": lambda lock: (new_lock, ()),
        "_thread.RLock": lambda lock: (threading.RLock, ()),
        "_thread._local": _reduce_thread_local,
        "_contextvars.ContextVar": _reduce_context_variable,
        "_io.BufferedReader": _reduce_binary_file,
        "h5py.HLObject": _reduce_hdf5,
        "numpy.ndarray": _reduce_array,
    }
)
