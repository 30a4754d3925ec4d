"""One Dask worker under its nanny, as a service."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
import sys
import tempfile
import time
from typing import Any

import dask.config
import distributed
from distributed.comm.addressing import get_address_host
from distributed.comm.core import connect
from distributed.system import MEMORY_LIMIT

# How long a worker tries to reach the scheduler, and how much sooner it tries each address than the
# next.
_CONNECT_SECONDS = 60
_HEAD_START_SECONDS = 0.5
# A worker hands over its data at most this long before its task's deadline.
_HANDOVER_SECONDS = 60
# The part of the task's memory that Dask's nanny process uses.
_NANNY_BYTES = 200 << 20


class Worker(distributed.Worker):
    def start_http_server(self, *args: Any, **kwargs: Any) -> None:
        """Serves no pages, because any user of the node could read them."""


async def serve(
    security: distributed.Security, addresses: list[str], name: str, memory: int
) -> int:
    """Runs a worker and returns the exit code. `memory` is the task's limit in bytes, or 0."""
    scheduler, host = await _find_scheduler(security, addresses)
    threads = int(os.environ["SORTIE_CPUS"])
    if memory:
        limit = max(memory - _NANNY_BYTES, memory // 2)
    else:  # Dask would mistake the task's cores for the whole node
        limit = int(MEMORY_LIMIT * min(threads / (os.cpu_count() or 1), 1))
    ended = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, ended.set)
    base = dask.config.get("temporary-directory", None)
    if base:
        os.makedirs(base, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="sortie-dask-", dir=base) as spill:
        nanny = await distributed.Nanny(
            scheduler,
            worker_class=Worker,
            name=name,
            nthreads=threads,
            memory_limit=limit,
            host=host,
            port=int(os.environ["SORTIE_PORT"]),
            security=security,
            local_directory=spill,
            death_timeout=5 * _CONNECT_SECONDS,  # a shared file system may be slow to import from
        )
        closed, due, terminated = waits = [
            asyncio.ensure_future(each) for each in (nanny.finished(), _handover(), ended.wait())
        ]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        retired = due.done() and not closed.done()
        if retired:
            print("sortie: this worker retires, as its time is nearly up", file=sys.stderr)
            address = nanny.worker_address
            with contextlib.suppress(OSError):  # the scheduler has gone too
                await nanny.scheduler.retire_workers(names=[name], close_workers=True)
                # Dask keeps a worker whose data cannot move, and would blame that worker's tasks
                # when it ends.
                await nanny.scheduler.unregister(
                    address=address, expected=True, stimulus_id=f"deadline-{name}"
                )
        await nanny.close(timeout=1, reason="task-ended")
    if retired:
        await terminated  # an exit now would only start the worker again on the same block
    return 128 + signal.SIGTERM if ended.is_set() else 1


async def _handover() -> None:
    """Returns shortly before the block ends, or the service reaches its own time limit."""

    # The variable is read each time, so that code on the worker can bring the deadline forward.
    def left() -> float:
        return float(os.environ["SORTIE_DEADLINE"]) - time.time()

    margin = min(left() / 4, _HANDOVER_SECONDS)
    while left() > margin:  # by the wall clock, as the deadline is
        await asyncio.sleep(0.5)


async def _find_scheduler(security: distributed.Security, addresses: list[str]) -> tuple[str, str]:
    """Returns the first address that answers, and this host's own address on that network."""

    async def reach(position: int) -> tuple[str, str]:
        await asyncio.sleep(position * _HEAD_START_SECONDS)
        address = f"tls://{addresses[position]}"
        comm = await connect(
            address, timeout=_CONNECT_SECONDS, **security.get_connection_args("worker")
        )
        host = get_address_host(comm.local_address)
        await comm.close()
        return address, host

    tries = [asyncio.ensure_future(reach(position)) for position in range(len(addresses))]
    try:
        for each in asyncio.as_completed(tries):
            with contextlib.suppress(OSError):
                return await each
    finally:
        for each in tries:
            each.cancel()
    sys.exit(
        f"sortie: Dask's scheduler does not answer at {', '.join(addresses)}; "
        "set the interface in the site file to one that nodes can reach"
    )
