from __future__ import annotations

import os
import subprocess
from typing import Any, Callable, Sequence

import sortie

from .. import CPUS
from . import Driver, start_on


class Sortie(Driver):
    def __init__(self, hosts: Sequence[str]) -> None:
        binary, cluster = os.environ["SORTIE_BINARY"], ["--dir", "cluster", "--interface", "eth0"]
        subprocess.run([binary, "up", *cluster, "--local-workers", "0"], check=True)
        for host in hosts:
            start_on(
                host, binary, "worker", *cluster[:2], "--cpus", CPUS, f"--resource={host}={CPUS}"
            )
        pool = sortie.Executor(dir="cluster")
        self.pools = {"": pool, **{host: pool.options(uses=f"{host}=1") for host in hosts}}

    def submit(self, function: Callable[..., Any], *arguments: Any, on: str = "") -> Any:
        return self.pools[on].submit(function, *arguments)

    def results(self, futures: list[Any]) -> list[Any]:
        return [future.result() for future in futures]

    def share(self, value: Any) -> Any:
        """A program need not call `put` for an argument to be sent once."""
        return value


start = Sortie
