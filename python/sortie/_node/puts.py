"""Unpickles the values of `Executor.put`.

A large one is a part of its call. A second pickle then follows the call's listing, and gives the
position of each such value among the call's inputs, and among its parts.
"""

from __future__ import annotations

import io
import pickle
from typing import Sequence

from . import large
from .pickling import Inputs, Unpickler


def among_inputs(listing: bytes, parts: Sequence[str], inputs: Inputs) -> Inputs:
    """Returns the inputs of a call that has parts, together with the values that were put."""
    file = io.BytesIO(listing)
    pickle.load(file)
    if file.tell() == len(listing):
        return inputs
    together = list(inputs)
    for position, part in pickle.load(file):
        together.insert(position, [parts[part]])
    return together


def referred_to(position: int) -> object:
    """Stands in the value's pickle for an object that travels with each call, such as a class."""
    raise pickle.UnpicklingError("this pickle needs the objects that it refers to")


def load(source: bytes | str, referred: Sequence[object]) -> object:
    """Unpickles a value for a call. A string is the value's path."""
    value = source if isinstance(source, str) else (source, ())
    return load_pickles([value], referred, mapped=True)


def load_pickles(
    pickles: Sequence[large.Value | str], referred: Sequence[object], mapped: bool = False
) -> object:
    """Does what `pickling.load_values` does, for the one pickle of a value that was put."""
    file, buffers = large.open_value(pickles[0], mapped)
    with file:
        unpickler = Unpickler(file, buffers=buffers)
        unpickler.supplied["referred_to"] = referred.__getitem__
        return unpickler.load()
