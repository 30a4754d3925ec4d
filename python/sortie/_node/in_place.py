"""Gives an object the content of its copy, so that every reference to the object sees it."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, NamedTuple

from .pickling import HEAP_TYPE, fingerprint
from .reducers import is_generator
from .user_code import Unavailable


def is_changeable(obj: object) -> bool:
    """Whether `update_in_place` can reach all of an object's state."""
    kind = type(obj)
    if isinstance(obj, (dict, set, list, bytearray, SimpleNamespace)) or kind.__name__ == "ndarray":
        return True
    has_no_reducer = (
        kind.__reduce_ex__ is object.__reduce_ex__ and kind.__reduce__ is object.__reduce__
    )
    is_in_python = all(base.__flags__ & HEAP_TYPE for base in kind.__mro__[:-1])
    has_no_slots = kind.__basicsize__ <= _Plain.__basicsize__
    return has_no_reducer and is_in_python and has_no_slots and hasattr(obj, "__dict__")


class _Plain:
    """Its instances have a __dict__, and no other state."""


def update_in_place(own: Any, copy: Any) -> bool:
    """Gives `own` the content of `copy`, and reports whether that was possible.

    An object keeps the random generators that this process made for it.
    """
    if type(own) is not type(copy) or not is_changeable(own):
        return False
    if own is copy:
        return True
    if isinstance(own, (dict, set)):
        own.clear()
        own.update(copy)
    elif isinstance(own, (list, bytearray)):
        own[:] = copy
    elif type(own).__name__ == "ndarray":
        if (own.shape, own.dtype, own.flags.writeable) != (copy.shape, copy.dtype, True):
            return False
        own[...] = copy
    if isinstance(own, SimpleNamespace):
        update_in_place(vars(own), vars(copy))
    elif hasattr(own, "__dict__"):
        for name, value in vars(own).items():
            if is_generator(type(value)) and type(vars(copy).get(name)) is type(value):
                vars(copy)[name] = value
        # The two share one __dict__, because the copy's attributes may refer back to the copy.
        object.__setattr__(own, "__dict__", vars(copy))
    return True


def has_own_generators(obj: object) -> bool:
    """Whether an object has a random generator that `update_in_place` would keep."""
    attributes = vars(obj).values() if is_changeable(obj) and hasattr(obj, "__dict__") else ()
    return any(is_generator(type(value)) for value in attributes)


class Own(NamedTuple):
    """Stands for an object that cannot be pickled. The runner keeps its own object instead."""

    #: If the script has changed its object, the error for a call that uses the runner's.
    reason: str


class Members(NamedTuple):
    """The content of a dict or an object. A value in it may in turn be `Own` or `Members`."""

    kind: type
    values: dict[Any, object]
    #: The members that are set together with an `Own` member, and so stay the runner's own too.
    companions: frozenset[object]
    #: The companions from which that member was made. They must be equal in script and runner.
    sources: frozenset[object]
    reason: str


def members_of(obj: Any) -> dict[Any, Any]:
    return obj if isinstance(obj, dict) else vars(obj)


def merged(own: Any, sent: Any) -> object:
    """Gives the runner's object what was sent of the script's, and returns the object to use."""
    if type(sent) is Own:
        return Unavailable(sent.reason) if sent.reason and own is not None else own
    if type(sent) is not Members:
        return own if update_in_place(own, sent) else sent
    if type(own) is not sent.kind:
        return own
    members = members_of(own)
    for key in sent.sources:
        if fingerprint(members.get(key)) != fingerprint(sent.values.get(key)):
            return Unavailable(sent.reason)
    for key in members.keys() - sent.values.keys() - sent.companions:
        del members[key]
    for key, value in sent.values.items():
        # The script has opened this member on first use, and the runner will do the same.
        is_unopened = type(value) in (Own, Members) and members.get(key) is None
        if key not in sent.companions and not is_unopened:
            members[key] = merged(members.get(key), value)
    return own
