"""Names a job's tasks for `_node.sockets`."""

from __future__ import annotations

import concurrent.futures
from typing import TYPE_CHECKING, Any

from ..._node.sockets import Address

if TYPE_CHECKING:
    from ..future import Future
    from .job import Job

_POLL_SECONDS = 0.05


def address_of(job: Job, future: Future[Any]) -> Address:
    """Returns where to connect to a future's task. It waits until the server has that task.

    That can take long, because the script holds a call back until it has certain of its inputs.
    """
    ordinal = -1

    def send(number: int) -> None:
        nonlocal ordinal
        ordinal = future._ordinal
        job.connection.bridge.send("gateway", id=number)

    while True:
        reply = job.connection.request_with(send).result()
        if ordinal >= 0:
            return Address(reply["job"], ordinal, reply["client"], reply["gateway"])
        if concurrent.futures.wait([future], _POLL_SECONDS).done and future._ordinal < 0:
            raise RuntimeError("this future has no task, so nothing can connect to it")
