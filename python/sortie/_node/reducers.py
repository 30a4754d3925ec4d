"""Reducers for the objects that cloudpickle refuses, or would change on the way."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib
import io
import os
import pickle
import struct
import sys
import threading
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any, Callable, TypeVar, cast

import cloudpickle

from . import arrays, c_libraries

Reducer = Callable[[Any], Any]
F = TypeVar("F", bound=Callable[..., Any])

GENERATORS = frozenset(
    {"random.Random", "numpy.RandomState", "numpy.Generator", "numpy.BitGenerator"}
    | {"torch.Generator"}
)
LRU_CACHE: Any = type(functools.lru_cache(len))


class Reduced:
    """Unpickles as function(*args)."""

    def __init__(self, function: Callable[..., object], *args: object) -> None:
        self._reduction = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduction


def by_type(function: F) -> F:
    """Caches what a function returns for a type, because picklers ask about every object."""
    return cast(F, functools.lru_cache(maxsize=1024)(function))


@by_type
def reducer_for(kind: type, inherits: bool) -> Reducer | None:
    """Returns the reducer for a type, if any. Types go by name, so that no library is imported."""
    for name in class_names(kind):
        reduce = _ALWAYS.get(name) or (_INHERITED.get(name) if inherits else None)
        if reduce:
            return reduce
    if not inherits or kind.__module__ != "__main__":
        return None
    # A dict whose `__getattr__` looks up keys raises KeyError when pickle looks for its hooks.
    hooks = vars(kind)
    looks_up_keys = "__getattr__" in hooks and type(hooks["__getattr__"]) is not FunctionType
    return _reduce_attribute_dict if kind.__bases__ == (dict,) and looks_up_keys else None


def reduce_plainly(obj: object) -> Any:
    """Pickles an object's attributes, and ignores the pickle hooks of its class."""
    return object.__new__, (type(obj),), getattr(obj, "__dict__", {}), None, None, set_attributes


def set_attributes(obj: object, attributes: dict[str, Any]) -> None:
    if attributes:
        vars(obj).update(attributes)


@by_type
def is_generator(kind: type) -> bool:
    return not GENERATORS.isdisjoint(class_names(kind))


def class_names(kind: type) -> list[str]:
    """Names a class and its bases, each with its top-level package, as in "numpy.Generator"."""
    return [f"{str(base.__module__).partition('.')[0]}.{base.__name__}" for base in kind.__mro__]


def _reduce_code(code: CodeType) -> Any:
    """Keeps the file's name, for tracebacks."""
    make, fields = cloudpickle.Pickler.dispatch_table[CodeType](code)
    return make, tuple(
        code.co_filename if isinstance(field, str) and field == "<dynamic-code>" else field
        for field in fields
    )


def _reduce_module(module: Any) -> Any:
    """Handles a module that has a class of its own, which cloudpickle does not recognize."""
    name = module.__name__
    if type(module) is ModuleType or sys.modules.get(name) is not module:
        return NotImplemented
    return importlib.import_module, (name,)


def _reduce_new_type(new: Any) -> Any:
    if is_importable(new):
        return NotImplemented
    return script_type, (type(new), new.__name__, new.__supertype__, {})


def _reduce_type_alias(alias: Any) -> Any:
    if alias.__module__ != "__main__":
        return NotImplemented
    keywords = {"type_params": alias.__type_params__}
    return script_type, (type(alias), alias.__name__, alias.__value__, keywords)


def script_type(kind: Any, name: str, value: object, keywords: dict[str, Any]) -> object:
    """Makes a NewType or a type alias from `__main__`, as each takes its caller's module."""
    make = eval("lambda kind, *args, **keywords: kind(*args, **keywords)", {"__name__": "__main__"})
    return make(kind, name, value, **keywords)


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
    return bool(registered) and any(
        module == name or module.startswith(name + ".") for name in registered
    )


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
    """Adds the manager's key, which a child process of the script would have inherited."""
    make, (*args, keywords) = proxy.__reduce__()
    return connect_proxy, (make, args, {**keywords, "authkey": bytes(proxy._authkey)})


def connect_proxy(make: Callable[..., object], args: list[Any], keywords: dict[str, Any]) -> object:
    import multiprocessing

    # A runner also needs the key for the proxies that the manager itself hands out.
    if __package__ == "_sortie":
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
    """Refuses a file that is open for writing.

    cloudpickle would send a copy, and lose the writes.
    """
    if file.closed:
        return closed_file, (file.name,)
    if file.writable() and file not in (sys.stdout, sys.stderr):
        raise pickle.PicklingError(
            f"the file {getattr(file, 'name', '')!r} is open for writing, and cannot be shared; "
            "pass its path, and open it in the call"
        )
    return NotImplemented


def closed_file(name: str) -> object:
    file = io.StringIO()
    file.name = name
    file.close()
    return file


def _reduce_binary_file(file: Any) -> Any:
    if not isinstance(file.name, str):
        return NotImplemented
    return open_at, (os.path.abspath(file.name), file.tell())


def open_at(path: str, position: int) -> object:
    file = open(path, "rb")  # noqa: SIM115
    file.seek(position)
    return file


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


def _reduce_struct(layout: struct.Struct) -> Any:
    return new_struct, (layout.format,)


def new_struct(layout: str) -> object:
    return struct.Struct(layout)


def _reduce_count(count: Any) -> Any:
    """Reads a counter's position from its repr, since Python 3.14 cannot pickle a counter."""
    if sys.version_info < (3, 12):
        return NotImplemented
    return type(count), ast.literal_eval(repr(count)[len("count") : -1] + ",)")


def _reduce_attribute_dict(items: Any) -> Any:
    return dict.__new__, (type(items),), None, None, iter(items.items())


def new_lock() -> object:
    return threading.Lock()


_ALWAYS = MappingProxyType(
    {
        "builtins.code": _reduce_code,
        "builtins.module": _reduce_module,
        "typing.NewType": _reduce_new_type,
        "typing.TypeAliasType": _reduce_type_alias,
        "functools._lru_cache_wrapper": _reduce_cached_function,
        "functools.cached_property": _reduce_cached_property,
        "multiprocessing.BaseProxy": _reduce_proxy,
        "_io.TextIOWrapper": _reduce_text_file,
        "_struct.Struct": _reduce_struct,
        "builtins.Struct": _reduce_struct,  # in Python 3.8
        "annotationlib.ForwardRef": lambda name: (type(name), (name.__forward_arg__,)),
        "functools.partialmethod": lambda method: (type(method), (method.func,), vars(method)),
        "weakref.WeakKeyDictionary": lambda weak: (type(weak), (dict(weak),)),
        "weakref.WeakValueDictionary": lambda weak: (type(weak), (dict(weak),)),
    }
)

# A forked process inherits these objects, although they cannot be passed to it as arguments.
_INHERITED = MappingProxyType(
    {
        "_thread.lock": lambda lock: (new_lock, ()),
        "_thread.RLock": lambda lock: (threading.RLock, ()),
        "_thread._local": _reduce_thread_local,
        "_contextvars.ContextVar": _reduce_context_variable,
        "builtins.ContextVar": _reduce_context_variable,  # in Python 3.8
        "itertools.count": _reduce_count,
        "_io.BufferedReader": _reduce_binary_file,
        "ctypes.CDLL": c_libraries.reduce_library,
        "_ctypes.CFuncPtr": c_libraries.reduce_function,
        "h5py.HLObject": arrays.reduce_hdf5,
        "numpy.ndarray": arrays.reduce_array,
        "numpy.NpzFile": arrays.reduce_npz,
        "torch.Tensor": arrays.reduce_tensor,
    }
)
