"""Writes the keywords of `Executor.options` as task flags. The bridge parses and judges them."""

from __future__ import annotations

import itertools
import os
from typing import Any, Dict, Mapping, Tuple

from ._job import Job
from ._outbox import Step
from ._surroundings import Changes, Surroundings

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

    def __init__(self, number: int, flags: Flags, limit: int, ranks: bool) -> None:
        self.number = number
        self.flags = flags
        #: Equal for the views that share one `max_running`, and 0 with none.
        self.limit = limit
        self.ranks = ranks
        self.service = flags.get("service") == ("true",)
        self.calls = Step(number)
        self.commands = Step(number, shell=True)
        #: Whether it has placeholders. {index} counts within a step.
        self.one_step = any("{" in value for values in flags.values() for value in values)
        #: Whether a map may put several items in one task without being asked.
        self.shareable = not self.one_step and _SHAREABLE.issuperset(flags)


class OptionSets:
    """Asks the bridge about each set of flags once, so that options() is cheap in a loop."""

    def __init__(self, job: Job, surroundings: Surroundings) -> None:
        self._job = job
        self._surroundings = surroundings
        self._numbers = itertools.count(1)
        self.default = Options(0, {}, limit=0, ranks=False)
        self._known: dict[object, Options] = {(frozenset(), 0): self.default}
        self._limits: dict[object, int] = {}

    def extend(self, base: Options, keywords: Mapping[str, Any]) -> Options:
        flags = dict(base.flags)
        for keyword, value in keywords.items():
            flag = keyword.replace("_", "-")
            if value is None or value is False:
                flags.pop(flag, None)
            else:
                kept = flags.get(flag, ()) if flag in _PAIRS else ()
                flags[flag] = _merged(kept, _words(flag, value)) if kept else _words(flag, value)

        limit = base.limit if "max-running" in flags else 0
        if (
            flags.get("max-running", ()) != base.flags.get("max-running", ())
            and "max-running" in flags
        ):
            limit = self._limits.setdefault(frozenset(flags.items()), len(self._limits) + 1)
        return self._find(flags, limit, {})

    def now(self, options: Options) -> Options:
        """Adds the directory and the environment that the script has at this moment."""
        changes = self._surroundings.changes()
        return self._find(options.flags, options.limit, changes) if changes else options

    def _find(self, flags: Flags, limit: int, changes: Changes) -> Options:
        key = (frozenset(flags.items()), limit, *changes.items())
        if key not in self._known:
            self._job.check_open()
            number = next(self._numbers)
            header = {"type": "options", "options": number, "flags": flags, "limit": limit}
            reply = self._job.request({**header, **changes}).result()
            self._known[key] = Options(number, flags, limit, reply.get("ranks", False))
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
