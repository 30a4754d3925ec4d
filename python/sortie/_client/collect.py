"""Reads the results of an executor that another program made."""

from __future__ import annotations

import os
from typing import Any

from .cluster import cluster_header
from .future import Future
from .job.job import Job


def collect(name: str | int, dir: str | os.PathLike[str] | None = None) -> list[Future[Any]]:
    """Returns a future for each task of a named executor, in the order of submission.

    Use it to pick up the results of a program that called `Executor.detach`. The cluster in `dir`
    must be running (see `sortie up`). Tasks that have not finished go on, even after this program
    ends.

    Each item of a `map` is one task. If the map had a `chunksize`, each future instead holds the
    list of one chunk's results.
    """
    job = Job({**cluster_header(dir), "standing": True}, owned=False)
    with job.aborting_on_error():
        found = job.connection.request("find", name=str(name)).result()
        futures = job.follow(found.get("tasks", 0))
    job.close()
    return futures
