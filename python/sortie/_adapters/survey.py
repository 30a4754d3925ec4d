"""Asks the bridge where an executor would run its tasks, without starting a cluster."""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple, Sequence

from .._client.cluster import cluster_header
from .._client.errors import ClusterError
from .._client.job.bridge import VERSION, Bridge


class Destination(NamedTuple):
    """Where an executor would run. internal/client/cluster/survey.go explains the fields."""

    given: bool
    standing: bool
    site: str
    set: dict[str, str] | None
    unused: list[str] | None


def survey(arguments: Mapping[str, Any], variables: Sequence[str]) -> Destination:
    """Takes an executor's arguments, and the variables that its site file may or may not use."""
    cluster = cluster_header(**arguments)
    bridge = Bridge()
    try:
        bridge.send("survey", version=VERSION, cluster=cluster, variables=variables)
        answer, _ = bridge.replies.receive() or ({}, b"")
    finally:
        bridge.close_pipes()
        bridge.wait()
    if "prospect" not in answer:
        unexplained = "the sortie process ended unexpectedly; its own message is on stderr"
        raise ClusterError(answer.get("error", unexplained))
    return Destination(**answer["prospect"])
