"""What actors and streams have in common: a handle stands for a running task, and can be sent."""

from __future__ import annotations

import sys
from typing import Any, Callable, TypeVar

T = TypeVar("T", bound=type)

#: Each of these is called once, when the running call has ended, with the call's exception or None.
#: If one raises an exception, a call that has succeeded fails with it.
at_end: list[Callable[[BaseException | None], None]] = []
# A call that imports sortie has this module twice, and the runner looks only at its own list.
at_end = getattr(sys.modules.get("_sortie.handles"), "at_end", at_end)


def one_class(cls: T) -> T:
    """Makes a class the same in both copies of this package, which a call has if it imports sortie.

    Otherwise `except` and `isinstance` would miss the objects that the other copy has made.
    """
    for own, other in (("_sortie", "sortie._node"), ("sortie._node", "_sortie")):
        if cls.__module__.startswith(own):
            twin = sys.modules.get(other + cls.__module__[len(own) :])
            return getattr(twin, cls.__name__, cls)
    return cls


@one_class
class Handle:
    """The script's picklers notice a handle, and tell the server which calls have it.

    The value of such a call is never made again. A handle's pickle must hold a random token, so
    that no call which has the handle matches a call of another run.
    """

    __slots__ = ()

    #: Where the task is, as a `sockets.Address`.
    _address: Any

    def _reduce_for_call(self) -> Any:
        """Replaces `__reduce__` when an executor sends the handle to one of its calls."""
        return self.__reduce__()

    def _task(self) -> Any:
        """Returns the future of the handle's task, if a call cannot start without that task."""

    def _passed_to(self, future: Any) -> None:
        """Gets the future of each call that has the handle. An exception fails that future."""

    def _note_failed_call(self) -> None:
        """Hears that a call which has the handle has failed because of an actor or an input."""


def run_at_end(error: BaseException | None) -> BaseException | None:
    """Calls the hooks of the call that has ended, and returns the first exception of any."""
    first = None
    while at_end:
        try:
            at_end.pop(0)(error)
        except BaseException as raised:
            first = first or raised
    return first
