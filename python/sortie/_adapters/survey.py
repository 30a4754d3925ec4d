"""Asks where an executor would work, without starting anything."""

from __future__ import annotations

import contextlib
from typing import Any, Mapping, NamedTuple, Sequence

from .._bridge import VERSION, Bridge
from .._errors import ClusterError
from .._executor import cluster_header


class Prospect(NamedTuple):
    """internal/client/cluster/survey.go explains the fields."""

    given: bool
    standing: bool
    site: str
    set: dict[str, str] | None
    unused: list[str] | None


def survey(arguments: Mapping[str, Any], variables: Sequence[str]) -> Prospect:
    """Takes the executor's arguments, and variables that its site file's template may lack."""
    question = {"type": "survey", "version": VERSION, "cluster": cluster_header(**arguments)}
    with contextlib.closing(Bridge()) as bridge:
        bridge.send({**question, "variables": variables})
        answer, _ = bridge.replies.receive() or ({}, b"")
    if "prospect" not in answer:
        raise ClusterError(answer.get("error", "the sortie process ended; see its words on stderr"))
    return Prospect(**answer["prospect"])
