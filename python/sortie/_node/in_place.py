"""Gives an object the content of its copy, so that all who hold the object see it."""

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
    usual = kind.__reduce_ex__ is object.__reduce_ex__ and kind.__reduce__ is object.__reduce__
    in_python = all(base.__flags__ & HEAP_TYPE for base in kind.__mro__[:-1])
    return (
        usual
        and in_python
        and kind.__basicsize__ <= _Plain.__basicsize__
        and hasattr(obj, "__dict__")
    )


class _Plain:
    """Its instances have a __dict__, and no other state."""


def update_in_place(own: Any, copy: Any) -> bool:
    """Reports whether it could. An object keeps the random generators that this process made."""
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
        # They share it, as the copy's attributes may refer back to the copy.
        object.__setattr__(own, "__dict__", vars(copy))
    return True


def has_own_generators(obj: object) -> bool:
    """Whether `update_in_place` would leave an object some generator of its own."""
    attributes = vars(obj).values() if is_changeable(obj) and hasattr(obj, "__dict__") else ()
    return any(is_generator(type(value)) for value in attributes)


class Own(NamedTuple):
    """Stands for an object that cannot be pickled, of which the runner keeps its own."""

    #: Why that would be wrong, if the script has changed its own.
    reason: str


class Members(NamedTuple):
    """The content of a dict or an object, of which some is `Own` or `Members` again."""

    kind: type
    values: dict[Any, object]
    #: The members that are set together with one that stays the runner's own, and so stay too.
    companions: frozenset[object]
    #: Those of them from which it was made. It is an error if the script has others.
    sources: frozenset[object]
    reason: str


def members_of(obj: Any) -> dict[Any, Any]:
    return obj if isinstance(obj, dict) else vars(obj)


def merged(own: Any, sent: Any) -> object:
    """Gives the runner's object what was sent of the script's. Returns what takes its place."""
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
        # The script has opened it on first use, and so will the runner.
        is_unopened = type(value) in (Own, Members) and members.get(key) is None
        if key not in sent.companions and not is_unopened:
            members[key] = merged(members.get(key), value)
    return own
