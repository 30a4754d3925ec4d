"""Writes the keywords of `Executor.options` as task flags. The bridge parses and judges them."""

from __future__ import annotations

import itertools
import os
from typing import Any, Dict, Mapping, Tuple

from ._job import Job
from ._outbox import Step

Flags = Dict[str, Tuple[str, ...]]

_DURATIONS = frozenset({"time", "min-time", "startup-time", "silence"})
_PAIRS = frozenset({"env", "needs"})
_REPEATED = _PAIRS | {"creates"}
# Flags that mean the same for several items in one task as for each in its own.
_SHAREABLE = frozenset(
    {"cpus", "mem", "gpus", "exclusive", "needs", "pool", "env", "clean-env", "cwd"}
    | {"container", "name", "priority", "max-running", "lost-retries"}
)


class Options:
    """A set of flags that the bridge has accepted."""

    def __init__(self, number: int, flags: Flags, ranks: bool) -> None:
        self.number = number
        self.flags = flags
        self.ranks = ranks
        self.service = flags.get("service") == ("true",)
        self.calls = Step(number)
        self.commands = Step(number, shell=True)
        placeholders = any("{" in value for values in flags.values() for value in values)
        #: The limit on running tasks and {index} both count within a step.
        self.one_step = placeholders or "max-running" in flags
        #: Whether a map may put several items in one task without being asked.
        self.shareable = not placeholders and _SHAREABLE.issuperset(flags)


class OptionSets:
    """Asks the bridge about each set of flags once, so that options() is cheap in a loop."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._numbers = itertools.count(1)
        self.default = Options(0, {}, ranks=False)
        self._known = {frozenset(self.default.flags.items()): self.default}

    def extend(self, base: Options, keywords: Mapping[str, Any]) -> Options:
        flags = dict(base.flags)
        for keyword, value in keywords.items():
            flag = keyword.replace("_", "-")
            if value is None or value is False:
                flags.pop(flag, None)
            else:
                kept = flags.get(flag, ()) if flag in _PAIRS else ()
                flags[flag] = _merged(kept, _words(flag, value)) if kept else _words(flag, value)

        key = frozenset(flags.items())
        if key not in self._known:
            self._job.check_open()
            number = next(self._numbers)
            reply = self._job.request({"type": "options", "options": number, "flags": flags})
            self._known[key] = Options(number, flags, reply.result().get("ranks", False))
        return self._known[key]


def _merged(old: tuple[str, ...], new: tuple[str, ...]) -> tuple[str, ...]:
    return tuple({pair.partition("=")[0]: pair for pair in old + new}.values())


def _words(flag: str, value: Any) -> tuple[str, ...]:
    if flag in _PAIRS and isinstance(value, Mapping):
        return tuple(f"{key}={_word(flag, each)}" for key, each in value.items())
    if flag in _REPEATED and isinstance(value, (list, tuple)):
        return tuple(_word(flag, each) for each in value)
    if flag in _DURATIONS and not isinstance(value, (str, bool)):
        seconds = value.total_seconds() if hasattr(value, "total_seconds") else _word(flag, value)
        return (f"{float(seconds):f}".rstrip("0").rstrip(".") + "s",)
    return (_word(flag, value),)


def _word(flag: str, value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, (str, os.PathLike)):
        return os.fsdecode(value)
    if hasattr(value, "__index__"):
        return str(int(value))
    if hasattr(value, "__float__"):
        return str(float(value))
    kinds = "a dict" if flag in _PAIRS else "a number, a string or a path"
    raise TypeError(f"{flag.replace('-', '_')} takes {kinds}, not {type(value).__name__}")
