"""Keeps a computation from waiting silently, or for ever, for workers that will not come."""

from __future__ import annotations

import asyncio
import logging
from typing import Any

_log = logging.getLogger("sortie")

_POLL_SECONDS = 1
# Dask fails the waiting tasks after this long. It is longer than a poll, so that a new call of
# `scale` is seen first.
_LAST_SECONDS = 3


async def watch_for_no_workers(cluster: Any) -> None:
    scheduler = cluster.scheduler
    unasked = 0
    own_timeout = scheduler.no_workers_timeout
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        stuck = (scheduler.unrunnable or scheduler.queued) and not scheduler.workers
        wanted = cluster.worker_spec.keys()
        hopeless = stuck and wanted and wanted <= cluster._ended().keys()
        scheduler.no_workers_timeout = _LAST_SECONDS if hopeless else own_timeout
        # The warning waits for a few polls, because an adaptive or idle cluster takes a moment to
        # ask.
        unasked = unasked + 1 if stuck and not wanted else 0
        if unasked == 5:
            _log.warning(
                "Dask has work, and no workers were asked for; "
                "call cluster.scale(N) or cluster.adapt(), or give n_workers."
            )
