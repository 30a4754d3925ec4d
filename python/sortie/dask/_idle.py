"""Releases the workers of a cluster that has no work, and asks for them again when work comes."""

from __future__ import annotations

import asyncio
import contextlib
import datetime
import logging
from typing import Any, Iterator

from dask.utils import parse_timedelta

_log = logging.getLogger("sortie")

_POLL_SECONDS = 0.25


def seconds_of(idle: Any) -> float:
    """Converts a duration, as Dask writes it, to seconds."""
    try:
        seconds = float(parse_timedelta(idle))
    except (KeyError, TypeError, ValueError):
        seconds = 0
    if isinstance(idle, bool) or not seconds > 0:
        raise ValueError(f"idle must be a time such as '30m', or None for no limit, not {idle!r}")
    return seconds


class IdleWatch:
    """Keeps the scheduler running, since without one Dask would compute on the login node."""

    def __init__(self) -> None:
        #: How long the workers may have no work.
        self.limit: str | float | datetime.timedelta | None = None
        self._waiters = 0

    @contextlib.contextmanager
    def workers_awaited(self) -> Iterator[None]:
        self._waiters += 1
        try:
            yield
        finally:
            self._waiters -= 1

    async def run(self, cluster: Any) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            limit = self.limit
            if self._waiters or not cluster.worker_spec:
                cluster.scheduler.note_work()
            elif limit is not None and cluster.scheduler.idle_seconds() >= seconds_of(limit):
                await self._release_until_work(cluster, limit)

    async def _release_until_work(self, cluster: Any, limit: Any) -> None:
        lost = cluster.scheduler.drop_results()
        _log.warning(
            "Dask has had no work for %s, so its workers are given back until the next computation."
            "%s To keep them longer, set cluster.idle.",
            limit if isinstance(limit, str) else f"{seconds_of(limit):g}s",
            " The results that they held are gone; compute them again." if lost else "",
        )
        count = len(cluster.worker_spec)
        adaptive = cluster._adaptive
        adapts = adaptive and adaptive.periodic_callback
        if adapts:
            count = adaptive.minimum
            adaptive.minimum = 0
        cluster.scale(0)
        scheduler = cluster.scheduler
        requests = cluster.scheduler.taskless_requests
        while scheduler.taskless_requests == requests and not (
            scheduler.tasks or cluster.worker_spec or self._waiters
        ):
            await asyncio.sleep(_POLL_SECONDS)
        if adapts:
            adaptive.minimum = count
        elif not cluster.worker_spec:  # otherwise the user has chosen a new size
            cluster.scale(count)
