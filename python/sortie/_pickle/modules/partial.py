"""Sends what can be sent of a module's object that cannot be pickled as a whole.

The runner's import has made such an object too. That object gets the members that can be pickled,
and keeps its own for the others. _node/in_place.py is the other end.
"""

from __future__ import annotations

import sys
from types import SimpleNamespace
from typing import Any

from ..._node.in_place import Members, Own, is_changeable, members_of
from .. import owners
from ..watch import Watch, is_constant
from . import companions
from .effects import Effects


class PartialValue:
    """Is pickled in place of a dict or an object, with the members that it has at that time."""

    def __init__(
        self, value: object, module: str, name: str, seen: frozenset[int] = frozenset()
    ) -> None:
        self._value, self._module, self._name = value, module, name
        self._unsent: dict[object, PartialValue] = {}
        self._effects: Effects | None = None
        #: The line on which the script has changed the value in a way that cannot be sent, or 0.
        self._line = 0

        #: Whether the value cannot be taken apart, so that nothing of it is sent.
        self._is_opaque = id(value) in seen or not _can_take_apart(value)
        if not self._is_opaque:
            for key, member in members_of(value).items():
                if _stays_with_its_process(member):
                    self._unsent[key] = PartialValue(member, module, name, seen | {id(value)})
        elif id(value) not in seen and not owners.is_process_state(type(value)):
            self._effects = Effects(value, counts_methods=not _is_in_a_file(value))
            self._line = self._effects.reached()

    def is_unchanged(self) -> bool:
        """Looks only for the changes that would not show in the pickle."""
        if self._effects:
            return bool(self._line) or not self._effects.reached()
        return all(
            members_of(self._value).get(key) is part._value and part.is_unchanged()
            for key, part in self._unsent.items()
        )

    def __reduce__(self) -> tuple[Any, ...]:
        kind = type(self._value)
        who = f"line {self._line} of the script" if self._line else "the script"
        reason = (
            f"{who} changes the {kind.__name__} in {self._name}, which cannot be sent to another "
            "process; make it and set it up within the call, or in the executor's initializer"
        )
        if self._is_opaque:
            return Own, (reason if self._line else "",)
        home = kind.__module__ if owners.is_users(kind.__module__) else self._module
        opaque = frozenset(key for key, part in self._unsent.items() if part._is_opaque)
        values = {**members_of(self._value), **self._unsent}
        return Members, (kind, values, *companions.find(home, opaque), reason)


def _can_take_apart(value: object) -> bool:
    """A library's object stays whole, because its members may describe what it holds open."""
    kind = type(value)
    is_known = kind is SimpleNamespace or owners.is_users(kind.__module__)
    return isinstance(value, dict) or (is_known and is_changeable(value))


def _stays_with_its_process(value: object) -> bool:
    if is_constant(value):
        return False
    return owners.is_process_state(type(value)) or Watch(value).error is not None


def _is_in_a_file(value: Any) -> bool:
    """Whether a value is a connection to a database file, whose changes every process sees."""
    sqlite = sys.modules.get("sqlite3")
    if sqlite and isinstance(value, sqlite.Cursor):
        value = value.connection
    if sqlite is None or not isinstance(value, sqlite.Connection):
        return False
    try:
        cursor = value.cursor()
        cursor.row_factory = None
        databases = cursor.execute("PRAGMA database_list")
        return all(file for _, name, file in databases if name != "temp")
    except sqlite.Error:  # the connection is closed, or belongs to another thread
        return True
