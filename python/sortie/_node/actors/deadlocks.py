"""Finds actors that wait for each other's methods.

An actor that waits for a method says so to the actors that call it, and adds what the awaited actor
has said. If its own wait comes back to it in this way, each actor on the way still waits, because
none of them can be answered before this one is. That message travels behind the actor's replies, so
a call that has been answered is never taken for one that waits.
"""

from __future__ import annotations

import concurrent.futures
import os
from typing import Callable

from ..exceptions import ActorError
from .connection import Connection
from .futures import MethodFuture
from .messages import Waits

_PERIOD_SECONDS = 0.25


def wait(
    future: MethodFuture, what: str, connection: Connection, announce: Callable[[Waits], None]
) -> None:
    """Waits for a future. Of the actors in a deadlock, one gets an error and so frees the rest."""
    own = os.urandom(16), what
    while concurrent.futures.wait([future], _PERIOD_SECONDS).not_done:
        others = connection.waits
        if future.done():
            return
        is_deadlock = own in others
        waits = (own, *(others[: others.index(own)] if is_deadlock else others))
        if is_deadlock and own == min(waits):
            chain = ", whose actor waits for ".join(each for _, each in waits)
            raise ActorError(
                f"this is a deadlock: this actor waits for {chain}, which only this actor can run; "
                "let one of them go on without waiting for the result"
            )
        announce(waits)
