"""Turns the keywords of `Executor.options` into task flags, which the bridge parses and checks."""

from __future__ import annotations

import itertools
import os
from typing import Any, Dict, Mapping, Tuple

from .environment import Changes, EnvironmentWatch
from .job.job import Job
from .job.outbox import Step

Flags = Dict[str, Tuple[str, ...]]

_DURATIONS = frozenset({"time", "min-time", "startup-time", "silence"})
_RANGES = frozenset({"mem", "mem-per-rank", "time"})
_PAIRS = frozenset({"env", "needs", "uses"})
_REPEATED = _PAIRS | {"after-any", "creates", "reads"}
# With only these flags, several items of a map can run as one task and behave the same.
_SHAREABLE = frozenset(
    {"cpus", "mem", "gpus", "exclusive", "needs", "pool", "env", "clean-env", "cwd"}
    | {"uses", "container", "name", "priority", "max-running", "lost-retries"}
    | {"after-any", "notify"}
)


class Options:
    """A set of flags that the bridge has accepted."""

    def __init__(
        self, number: int, flags: Flags, limit: int, ranks: bool, changes: Changes | None = None
    ) -> None:
        self.number = number
        self.flags = flags
        #: What the script has changed of its directory and its variables, and the mark of a stream.
        self.changes = changes or {}
        #: A number that is equal for the views that share one `max_running`, or 0 without one.
        self.limit = limit
        self.ranks = ranks
        self.service = flags.get("service") == ("true",)
        self.stream = "stream" in self.changes
        self.creates = "creates" in flags
        self.calls = Step(number)
        self.commands = Step(number, shell=True)
        #: Whether all its tasks must be in one step. They must if a flag has a placeholder, because
        #: {index} counts within a step.
        self.one_step = any(
            "{" in value for flag, values in flags.items() if flag != "notify" for value in values
        )
        #: Whether a map may put several items in one task without being asked.
        self.shareable = not self.one_step and _SHAREABLE.issuperset(flags)
        #: The ids of the jobs that `after_any` names.
        self.after_jobs: list[int] = []
        self._directory = ""

    def directory(self) -> str:
        """Returns where the tasks run. A script that changes its directory gets other options."""
        self._directory = self._directory or os.path.join(os.getcwd(), *self.flags.get("cwd", ()))
        return self._directory


class OptionSets:
    """Asks the bridge about each set of flags once, so that options() is cheap in a loop."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._environment = EnvironmentWatch(job.connection)
        self._numbers = itertools.count(1)
        self.default = Options(0, {}, limit=0, ranks=False)
        self._known: dict[object, Options] = {(frozenset(), 0): self.default}
        self._limits: dict[object, int] = {}

    def extend(self, base: Options, keywords: Mapping[str, Any]) -> Options:
        """Returns `base` with these keywords added. A value of None or False removes a flag."""
        flags = dict(base.flags)
        for keyword, value in keywords.items():
            flag = keyword.replace("_", "-")
            if value is None or value is False:
                flags.pop(flag, None)
            else:
                kept = flags.get(flag, ()) if flag in _PAIRS else ()
                flags[flag] = _merged(kept, _words(flag, value)) if kept else _words(flag, value)

        limit = base.limit if "max-running" in flags else 0
        if "max-running" in flags and flags["max-running"] != base.flags.get("max-running", ()):
            limit = self._limits.setdefault(frozenset(flags.items()), len(self._limits) + 1)
        return self._find(flags, limit, {})

    def with_current_environment(self, options: Options) -> Options:
        """Adds the directory and the environment that the script has at this moment."""
        changes = self._environment.changes()
        return self._find(options.flags, options.limit, changes) if changes else options

    def for_kind(self, options: Options, kind: str) -> Options:
        """Like `with_current_environment`, for a task that is a "stream" or an "actor"."""
        changes = {**self._environment.changes(), kind: True}
        return self._find(options.flags, options.limit, changes)

    def _find(self, flags: Flags, limit: int, changes: Changes) -> Options:
        key = (frozenset(flags.items()), limit, *changes.items())
        if key not in self._known:
            self._job.intake.check_open()
            number = next(self._numbers)
            reply = self._job.connection.request(
                "options", options=number, flags=flags, limit=limit, **changes
            ).result()
            options = Options(number, flags, limit, reply.get("ranks", False), changes)
            options.after_jobs = reply.get("after_jobs", [])
            self._known[key] = options
        return self._known[key]


def _merged(old: tuple[str, ...], new: tuple[str, ...]) -> tuple[str, ...]:
    """Joins NAME=VALUE pairs. A new pair replaces an old pair of the same name."""
    return tuple({pair.partition("=")[0]: pair for pair in old + new}.values())


def _words(flag: str, value: Any) -> tuple[str, ...]:
    """Writes a keyword's value as on the command line, with one word for each use of the flag."""
    if flag == "grid":  # the bridge refuses it, and says what to do
        return (str(value),)
    if flag in _PAIRS and isinstance(value, Mapping):
        return tuple(f"{key}={_word(flag, each)}" for key, each in value.items())
    if flag in _REPEATED and isinstance(value, (list, tuple)):
        return tuple(_word(flag, each) for each in value)
    if flag in _RANGES and isinstance(value, (list, tuple)):
        return ("..".join(_words(flag, end)[0] for end in value),)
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
