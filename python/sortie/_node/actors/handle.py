"""The handle of an actor."""

from __future__ import annotations

from typing import Any, Callable

from ..handles import Handle
from .caller import caller_of, owners
from .connection import Target
from .futures import MethodFuture
from .messages import Origins


class Actor(Handle):
    """Stands for an object that lives in a process of its own. `Executor.actor` makes one.

    It has the object's public methods, and each call of one returns a future. You may pass it to
    calls and to other actors.
    """

    # The handle holds nothing that changes, so a global that holds it is sent only once.
    __slots__ = ("_methods", "_origins", "_owner", "_target")

    def __init__(
        self, target: Target, methods: tuple[str, ...], origins: Origins = (), owner: object = None
    ) -> None:
        """The handle keeps `owner` alive, because an executor shuts down when that is freed."""
        self._owner = owner
        self._origins = origins
        self._target = target
        self._methods = methods

    @property
    def _address(self) -> Any:
        return self._target.address

    def _task(self) -> Any:
        owner = owners.get(self._target.token)
        return owner.connection_to(self._target).task if owner else None

    def _note_failed_call(self) -> None:
        owner = owners.get(self._target.token)
        if owner:
            owner.connection_to(self._target).has_failed_a_task = True

    def __getattr__(self, name: str) -> Callable[..., MethodFuture]:
        if name.startswith("_"):
            raise AttributeError(f"an actor's handle has only public methods, and not {name!r}")
        return self._method(name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> MethodFuture:
        return self._method("__call__")(*args, **kwargs)

    def _method(self, name: str) -> _Method:
        if name not in self._methods:
            raise AttributeError(
                f"the class {self._target.name} has no method {name!r}; "
                "to read an attribute of an actor, give its class a method that returns it"
            )
        return _Method(self, name)

    def __dir__(self) -> list[str]:
        return list(self._methods)

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Handle) and getattr(other, "_target", None) == self._target

    def __hash__(self) -> int:
        return hash(self._target.token)

    def __reduce__(self) -> Any:
        return Actor, (self._target, self._methods, self._origins)

    def _reduce_for_call(self) -> Any:
        """A task that runs again submits its calls again, and so is among their origins."""
        own = caller_of(self._target.token).use(self._target)
        return Actor, (self._target, self._methods, self._origins + own)

    def __repr__(self) -> str:
        address = self._target.address
        return f"<sortie.Actor {self._target.name}, task {address.ordinal} of job {address.job}>"


class _Method:
    """A method of an actor. It can be passed to a call too, and takes its handle along."""

    __slots__ = ("_actor", "_name")

    def __init__(self, actor: Actor, name: str) -> None:
        self._actor = actor
        self._name = name

    def __call__(self, /, *args: Any, **kwargs: Any) -> MethodFuture:
        target, origins = self._actor._target, self._actor._origins
        return caller_of(target.token).call(target, self._name, args, kwargs, origins)

    def __reduce__(self) -> Any:
        return _Method, (self._actor, self._name)

    def __repr__(self) -> str:
        return f"<method {self._name} of {self._actor!r}>"
