"""The interface of `mpi4py.futures`, without MPI_Comm_spawn. MPI starts only if calls use it.

Start with `_executor`. `_pool` holds the waiting calls, and runs them as plain tasks. If the
program uses a communicator, `_ranks` instead hands the calls to the ranks of one MPI task, over
`_connection`. `_worker` is the other end of both.
"""

from __future__ import annotations

import importlib
from concurrent.futures import (
    ALL_COMPLETED,
    FIRST_COMPLETED,
    FIRST_EXCEPTION,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    InvalidStateError,
    TimeoutError,
    as_completed,
    wait,
)
from typing import Any

from ._executor import MPIPoolExecutor
from ._worker import get_comm_workers

ProcessPoolExecutor = MPIPoolExecutor

__all__ = [
    "ALL_COMPLETED",
    "FIRST_COMPLETED",
    "FIRST_EXCEPTION",
    "BrokenExecutor",
    "CancelledError",
    "Executor",
    "Future",
    "InvalidStateError",
    "MPIPoolExecutor",
    "ProcessPoolExecutor",
    "TimeoutError",
    "as_completed",
    "get_comm_workers",
    "wait",
]


def __getattr__(name: str) -> Any:
    """Passes on the names of mpi4py that start no process. Importing them starts MPI."""
    if name in ("MPICommExecutor", "ThreadPoolExecutor", "collect", "compose"):
        return getattr(importlib.import_module("mpi4py.futures"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
