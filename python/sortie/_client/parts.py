"""The large pieces of a call's pickle, which calls share. calls/part_store.py cuts them out.

A part is a blob. It goes to the server once, and from the server once to each worker.
"""

from __future__ import annotations

from typing import Dict, Tuple


class Part:
    """The server keeps the blob while this object lives, and until the part's calls have ended."""

    def __init__(self, name: str, key: str) -> None:
        self.name = name
        #: Parts with equal content have equal keys.
        self.key = key
        #: The file that the script wrote, if the server is on this host.
        self.draft = ""
        #: The path to which the bridge has moved the draft, once it has been looked up.
        self.blob = ""


#: The parts of objects that cannot have changed, by the object's id. Each entry also holds the
#: object, so that no other object can get that id.
Unchanged = Dict[int, Tuple[object, Part]]


class CallParts:
    """The parts that one call holds until it has ended."""

    def __init__(self) -> None:
        self.parts: list[Part] = []
        self.unchanged: Unchanged = {}
        #: The size of the parts that no earlier call had sent.
        self.new_bytes = 0
