"""Finds the values that fill in the template of a Globus Compute endpoint config."""

from __future__ import annotations

import contextlib
import json
import platform
import sys
import warnings
from typing import Any, Mapping

from .._adapters.survey import Destination

#: The variable in which an endpoint describes the caller's Python and machine.
RUNTIME = "user_runtime"


def site_values(destination: Destination, config: Mapping[str, Any]) -> dict[str, str]:
    """Returns the `site_values` that a `user_endpoint_config` stands for.

    An endpoint ignores a key that its template lacks, whereas `site_values` refuses it.
    """
    unused = set(destination.unused or ())
    ignored = sorted(unused.intersection(config))
    if ignored:
        names = ", ".join(ignored)
        warnings.warn(
            f"{names} of user_endpoint_config has no effect, as {_why_unused(destination)}",
            stacklevel=4,
        )
    values = {key: _spelling(value) for key, value in config.items() if key not in unused}
    if not destination.standing and RUNTIME not in unused:
        values[RUNTIME] = _spelling(_user_runtime())
    elif values:  # the values must agree with those that the cluster was started with
        own = destination.set or {}
        values.update({key: own[key] for key in own if key.partition(".")[0] == RUNTIME})
    return values


def _why_unused(destination: Destination) -> str:
    if destination.site:
        return f"{destination.site} never uses it"
    if destination.given:
        return "tasks run in the allocation or cluster that this program is in"
    if destination.standing:
        return "the standing cluster has no site file"
    return "there is no site file; name one with site="


def _spelling(value: object) -> str:
    """Writes a value as a user would for --set, so that it equals a running cluster's value."""
    if isinstance(value, str):
        try:
            json.loads(value)  # text that is valid JSON needs quotes to stay text
        except ValueError:
            return value
    return json.dumps(value, ensure_ascii=False)


def _user_runtime() -> dict[str, object]:
    from importlib import metadata

    runtime: dict[str, object] = {
        "python_version": sys.version,
        "python": {
            "version": platform.python_version(),
            "version_description": sys.version,
            "version_tuple": sys.version_info[:3],
            "version_info": tuple(sys.version_info),
            "implementation": platform.python_implementation(),
            "compiler": platform.python_compiler(),
        },
        "platform": {
            name: getattr(platform, name)()
            for name in ("architecture", "machine", "node", "platform", "processor", "release")
        },
    }
    for package in ("globus_compute_sdk", "globus_sdk"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            runtime[f"{package}_version"] = metadata.version(package)
    return runtime
