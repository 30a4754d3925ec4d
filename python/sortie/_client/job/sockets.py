"""Names a job's tasks for `_node.sockets`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..._node.sockets import Address

if TYPE_CHECKING:
    from ..future import Future
    from .job import Job


def address_of(job: Job, future: Future[Any]) -> Address:
    """Returns where to connect to a future's task. It waits until the server has that task."""
    reply = job.connection.request("gateway").result()
    if future._ordinal < 0:
        raise RuntimeError("this future has no task in the cluster, so nothing can connect to it")
    return Address(reply["job"], future._ordinal, reply["client"], reply["gateway"])
