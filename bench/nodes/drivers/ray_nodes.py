from __future__ import annotations

import json
import os
import secrets
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any, Callable, Sequence

import ray

from ...lab import LOGIN_ADDRESS
from .. import CPUS
from . import Driver, start_on

ADDRESS = f"{LOGIN_ADDRESS}:6379"
#: Enough for all the values of a workload on one node, so that Ray never spills.
STORE_BYTES = 1_500_000_000
#: This is the `ray` command for a node that joins. Ray joins only with the variable at 1, and then
#: learns its address from the route to a public name server, even when the address is given. So
#: that look-up is replaced, and the processes that the command starts get the variable at 0 again.
JOIN = """
import os, socket
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"
from ray._private import services
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
services.node_ip_address_from_perspective = lambda _: socket.gethostbyname(socket.gethostname())
from ray.scripts.scripts import main
main()
"""


class Ray(Driver):
    def __init__(self, hosts: Sequence[str]) -> None:
        os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex()
        program = str(Path(sys.executable).with_name("ray"))
        start = ["start", "--disable-usage-stats", f"--object-store-memory={STORE_BYTES}"]
        head = ["--head", f"--node-ip-address={LOGIN_ADDRESS}", "--include-dashboard=false"]
        # Its sockets need a short path, and each host needs its own.
        subprocess.run(
            [program, *start, *head, "--num-cpus=0", "--temp-dir=/dev/shm/ray"],
            stdout=subprocess.DEVNULL,
            check=True,
        )
        for host in hosts:
            where = [f"--address={ADDRESS}", f"--node-ip-address={socket.gethostbyname(host)}"]
            size = [f"--num-cpus={CPUS}", f"--resources={json.dumps({host: CPUS})}"]
            start_on(host, sys.executable, "-c", JOIN, *start, *where, *size, "--block")
        ray.init(ADDRESS, log_to_driver=False, _node_ip_address=LOGIN_ADDRESS)
        self.remotes: dict[object, Any] = {}

    def submit(self, function: Callable[..., Any], *arguments: Any, on: str = "") -> Any:
        if (function, on) not in self.remotes:
            remote = ray.remote(enable_task_events=False, resources={on: 1} if on else None)
            self.remotes[function, on] = remote(function)
        return self.remotes[function, on].remote(*arguments)

    def results(self, futures: list[Any]) -> list[Any]:
        return list(ray.get(futures))

    def share(self, value: Any) -> Any:
        return ray.put(value)


start = Ray
