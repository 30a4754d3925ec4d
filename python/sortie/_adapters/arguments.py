"""Checks the keywords that an adapter passes on to `sortie.Executor`."""

from __future__ import annotations

import inspect
from typing import Any, Mapping

from .._client.executor import Executor


def check_cluster_arguments(
    adapter: str, arguments: Mapping[str, Any], instead: Mapping[str, str] | None = None
) -> None:
    """Refuses an unknown keyword at once, although the cluster starts only later.

    `instead` holds advice for the keywords that users of the other library are likely to pass.
    """
    known = inspect.signature(Executor).parameters
    for name in arguments:
        if instead and name in instead:
            raise TypeError(f"{adapter} takes no {name}; {instead[name]}")
        if name not in known:
            raise TypeError(
                f"{adapter} has no argument {name!r}; "
                f"it passes these to sortie.Executor: {', '.join(known)}"
            )
