from __future__ import annotations

import os
import sys
from typing import Any, Callable, Sequence

import dask
from distributed import Client

from ...lab import LOGIN_ADDRESS
from ...peers.drivers.dask import SETTINGS
from .. import CPUS
from . import Driver, start_on

ADDRESS = f"tcp://{LOGIN_ADDRESS}:8786"


class Dask(Driver):
    """Each node has one process with a thread for each core, so that its calls share values."""

    def __init__(self, hosts: Sequence[str]) -> None:
        dask.config.set(SETTINGS)
        os.environ["DASK_INTERNAL_INHERIT_CONFIG"] = dask.config.serialize(dask.config.config)
        program = [sys.executable, "-m", "dask"]
        start_on("login", *program, "scheduler", "--host", ADDRESS, "--no-dashboard")
        self.client = Client(ADDRESS, timeout=120)
        for host in hosts:
            plain = ["--no-nanny", "--no-dashboard", "--memory-limit=0", "--interface=eth0"]
            size = [f"--nthreads={CPUS}", f"--resources={host}={CPUS}"]
            start_on(host, *program, "worker", ADDRESS, *plain, *size)
        self.client.wait_for_workers(len(hosts))

    def submit(self, function: Callable[..., Any], *arguments: Any, on: str = "") -> Any:
        resources = {on: 1} if on else None
        return self.client.submit(function, *arguments, pure=False, resources=resources)

    def results(self, futures: list[Any]) -> list[Any]:
        return list(self.client.gather(futures))

    def share(self, value: Any) -> Any:
        return self.client.scatter(value, hash=False)


start = Dask
