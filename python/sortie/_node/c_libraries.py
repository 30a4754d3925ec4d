"""Reducers for a library that the script has loaded with ctypes, and for its functions' types."""

from __future__ import annotations

import importlib
import operator
import os
from typing import Any


def reduce_library(library: Any) -> Any:
    name = library._name
    path = os.path.abspath(name) if name and os.sep in os.fspath(name) else name
    functions = {key: v for key, v in vars(library).items() if isinstance(v, library._FuncPtr)}
    return load_library, (type(library), path, {key: _types_of(v) for key, v in functions.items()})


def _types_of(function: Any) -> dict[str, object]:
    found = {"argtypes": function.argtypes, "errcheck": function.errcheck}
    return {"restype": function.restype, **{key: v for key, v in found.items() if v is not None}}


def load_library(kind: Any, path: str | None, functions: dict[str, dict[str, object]]) -> object:
    library = kind(path)
    for name, types in functions.items():
        function_of(library, name, types)
    return library


def reduce_function(function: Any) -> Any:
    # ctypes keeps a function's library alive through `_objects`.
    library = (function._objects or {}).get("0")
    if not hasattr(library, "_FuncPtr"):
        return NotImplemented
    return function_of, (library, function.__name__, _types_of(function))


def function_of(library: object, name: str, types: dict[str, object]) -> object:
    function = getattr(library, name)
    for key, value in types.items():
        setattr(function, key, value)
    return function


def reduce_type(cls: Any) -> Any:
    """Asks ctypes or NumPy for a type that they make on demand, since a copy would not match it."""
    base = cls.__mro__[1].__name__ if len(cls.__mro__) > 1 else ""
    if base == "_Pointer" and cls.__name__.startswith("LP_"):
        return importlib.import_module("ctypes").POINTER, (cls._type_,)
    if base == "Array" and "_Array_" in cls.__name__:
        return operator.mul, (cls._type_, cls._length_)
    if base in ("_ndptr", "_concrete_ndptr"):
        make = importlib.import_module("numpy.ctypeslib").ndpointer
        return make, (cls._dtype_, cls._ndim_, cls._shape_, cls._flags_)
    return NotImplemented
