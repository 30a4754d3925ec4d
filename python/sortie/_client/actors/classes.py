"""Checks an actor's class and options before its task is submitted."""

from __future__ import annotations

import signal

from ..options import Options

#: When an actor that can save its state is told to, unless its options say otherwise.
DEFAULT_CHECKPOINT = "USR1@1m"

_REFUSED_OPTIONS = {
    "ranks": "an actor is one object in one process; let MPI calls use the actor instead",
    "creates": "a task that is up to date is skipped, and an actor must run",
}


def check_options(options: Options) -> None:
    for option, reason in _REFUSED_OPTIONS.items():
        if getattr(options, option):
            raise ValueError(f"an actor cannot have the option {option}, because {reason}")


def methods_of(cls: type) -> tuple[str, ...]:
    """Names the methods that the actor's handle gets."""
    if not isinstance(cls, type):
        raise TypeError(
            f"an actor is made from a class, not from {type(cls).__name__}; "
            "write pool.actor(Model, ...) in place of pool.actor(Model(...))"
        )
    methods = [name for name in dir(cls) if not name.startswith("_") and _has_method(cls, name)]
    if _has_method(cls, "__call__"):
        methods.append("__call__")
    listed = getattr(cls, "idempotent_methods", ())
    if isinstance(listed, str) or not set(methods).issuperset(listed):
        raise TypeError(
            f"{cls.__name__}.idempotent_methods must be a list of names of its public methods, "
            f"but is {listed!r}"
        )
    return tuple(methods)


def _has_method(cls: type, name: str) -> bool:
    """Looks only at the class and its bases, as the class itself is callable too."""
    found = next((vars(each)[name] for each in cls.__mro__ if name in vars(each)), None)
    return (
        found is not None
        and not isinstance(found, (property, type))
        and callable(getattr(cls, name, None))
    )


def checkpoint_of(cls: type, options: Options) -> str | None:
    """Returns the value of the option checkpoint, or None if the class cannot save its state."""
    saves, restores = _has_method(cls, "save_state"), _has_method(cls, "restore_state")
    given = options.flags.get("checkpoint")
    if saves and restores:
        return given[0] if given else DEFAULT_CHECKPOINT
    if saves or restores or given:
        raise TypeError(
            f"to carry its state over a walltime, {cls.__name__} needs both of the methods "
            "save_state(self) and restore_state(self, state)"
        )
    return None


def signal_of(checkpoint: str | None) -> int:
    """The bridge has accepted the text."""
    if checkpoint is None:
        return 0
    name = checkpoint.partition("@")[0].strip().upper()
    return int(signal.Signals[name if name.startswith("SIG") else "SIG" + name])
