"""Submits a call with a resource specification, as both Parsl and Globus Compute write it."""

from __future__ import annotations

import contextlib
import functools
import warnings
from typing import Any, Callable, Mapping

import cloudpickle

from .._client.executor import Executor
from .._client.future import Future
from .._node import apps

cloudpickle.register_pickle_by_value(apps)  # nodes need not have sortie

_LAYOUT = {"num_nodes": "nodes", "num_ranks": "ranks", "ranks_per_node": "ranks_per_node"}
_LAUNCHERS = ("auto", "pmi", "openmpi", "hydra", "srun", "pals", "none")


class ResourceSpec:
    """Takes Parsl's keys and sortie's task flags. A bad entry raises ValueError or TypeError."""

    def __init__(self, pool: Executor, specification: Mapping[str, Any]) -> None:
        flags = {key: value for key, value in specification.items() if value is not None}
        for key, flag in _LAYOUT.items():
            if flag != key and flag in flags:
                raise ValueError(f"a resource specification says {key}, not {flag}")
        layout = {
            flag: _whole(key, flags.pop(key)) for key, flag in _LAYOUT.items() if key in flags
        }
        self._launcher = flags.pop("mpi", None)
        if self._launcher not in (None, *_LAUNCHERS):
            raise ValueError(f"mpi is one of {', '.join(_LAUNCHERS)}, not {self._launcher!r}")
        if flags.pop("launcher_options", None):
            warnings.warn(
                "sortie starts the ranks itself, so launcher_options has no effect; "
                "ask for cpus_per_rank, gpus_per_rank or exclusive in the resource specification",
                stacklevel=3,
            )
        self._is_mpi = bool(layout)
        self._variables = {f"PARSL_{k.upper()}": str(v) for k, v in specification.items() if v}
        self._view = pool.options(**_translated(flags), **_layout_flags(layout))

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if self._is_mpi:
            function = functools.partial(
                apps.call_with_prefix, self._launcher, self._variables, function
            )
        return self._view.submit(function, *args, **kwargs)


def _whole(key: str, value: Any) -> int:
    """Reads a whole number above 0. Parsl itself writes such numbers as text, as in "2.0"."""
    with contextlib.suppress(TypeError, ValueError):
        if float(value) >= 1 and float(value).is_integer():
            return int(float(value))
    raise ValueError(f"{key} must be a whole number above 0, not {value!r}")


def _layout_flags(layout: dict[str, int]) -> dict[str, Any]:
    if not layout:
        return {}
    if len(layout) == len(_LAYOUT):  # as with srun, ranks_per_node is then only a limit
        most = layout["nodes"] * layout.pop("ranks_per_node")
        if layout["ranks"] > most:
            raise ValueError(
                f"num_ranks is {layout['ranks']}, but num_nodes times ranks_per_node is only {most}"
            )
    elif list(layout) == ["ranks_per_node"]:
        layout["nodes"] = 1
    return {**layout, "mpi": "script"}


def _translated(flags: dict[str, Any]) -> dict[str, Any]:
    """Turns the keys of Parsl's high-throughput and Work Queue executors into task flags."""
    flags.pop("disk", None)
    for key, flag in ("cores", "cpus"), ("running_time_min", "min_time"):
        if key in flags:
            flags[flag] = flags.pop(key)
    if "memory" in flags:
        flags["mem"] = f"{_whole('memory', flags.pop('memory'))}M"
    if isinstance(flags.get("priority"), (int, float)):
        flags["priority"] = -round(flags["priority"])  # in Parsl the lowest number goes first
    return flags
