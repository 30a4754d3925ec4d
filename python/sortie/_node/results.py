"""Pickles what a call returns."""

from __future__ import annotations

import pickle
import sys
import weakref
from types import FunctionType
from typing import Any

from . import large
from .pickling import (
    PROTOCOL,
    RANK_MARK,
    SCALARS,
    Pickler,
    class_id,
    fingerprint,
    is_copy,
    script_class,
    script_classes,
    script_function,
)
from .reducers import Reduced

# The id and the pickle of each class of the script that has been part of a result.
_pickled_classes: weakref.WeakKeyDictionary[type, tuple[str, bytes]] = weakref.WeakKeyDictionary()


class ResultPickler(Pickler):
    """Pickles each class of the script only once in a runner's life."""

    #: If set, the classes are collected here and not written, and must be unpickled first.
    classes: dict[str, Reduced] | None = None

    def reduce_function(self, function: FunctionType) -> Any:
        if vars(sys.modules["__main__"]).get(function.__name__) is not function:
            return super().reduce_function(function)
        data = _DefinitionPickler().dumps(function)
        return script_function, (function.__name__, function.__code__, data)

    def reduce_class(self, cls: type) -> Any:
        if cls not in _pickled_classes:
            reduction = super().reduce_class(cls)
            if not is_copy(reduction) or class_id(reduction) not in script_classes:
                return reduction
            _pickled_classes[cls] = class_id(reduction), _DefinitionPickler().dumps(cls)
        identity, data = _pickled_classes[cls]
        if self.classes is None:
            return script_class, (identity, data)
        self.classes[identity] = Reduced(script_class, identity, data)
        return script_class, (identity,)


class _DefinitionPickler(Pickler):
    """Leaves out the variables that only a runner has, such as an initializer's connection."""

    inherits = True

    def reduce_function(self, function: FunctionType) -> Any:
        reduction = super().reduce_function(function)
        if is_copy(reduction):
            _drop_unpicklable(reduction[2][1]["__globals__"])
        return reduction

    def reduce_class(self, cls: type) -> Any:
        reduction = super().reduce_class(cls)
        if is_copy(reduction):
            _drop_unpicklable(reduction[2][0])
        return reduction


def _drop_unpicklable(variables: dict[str, Any]) -> None:
    for name, value in list(variables.items()):
        if fingerprint(value, inherits=True) is None:
            del variables[name]


def dump_result(value: object) -> bytes:
    return ResultPickler().dumps(value)


def pickle_value(value: object, of_rank: bool) -> list[large.Piece]:
    """Pickles a call's value. Large buffers stay outside the pickle, so neither end copies them."""
    if type(value) in SCALARS and not of_rank and sys.getsizeof(value) < large.BUFFER_BYTES:
        return [pickle.dumps(value, PROTOCOL)]
    buffers: list[large.Piece] = []
    pieces = ResultPickler(large.collecting(buffers)).pieces(value)
    pieces = large.with_buffers([*pieces, RANK_MARK] if of_rank else pieces, buffers)
    size = sum(map(len, pieces))
    large.check_size(size, "the call's value", "write it to a file, and return the path")
    return pieces
