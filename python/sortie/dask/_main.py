"""The commands of the tasks that `sortie dask start` and SortieCluster submit."""

from __future__ import annotations

import argparse
import asyncio
import ipaddress
import os
import sys

from distributed.comm.addressing import parse_host_port, unparse_host_port

from . import _scheduler, _worker
from ._keys import KEY_VARIABLE, security_of


def _scheduler_addresses(hosts: list[str], port: int | None) -> list[str]:
    """Lists the addresses to try. Without a port, the scheduler is a sortie service.

    A service's address has a host name, and not an IP address, only if it runs on the server's
    host.
    """
    if port is None:
        host, port = parse_host_port(os.environ["SORTIE_SERVICE"])
        try:
            hosts = [str(ipaddress.ip_address(host))]
        except ValueError:
            hosts = [*hosts, host]
    return [unparse_host_port(host, port) for host in hosts]


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("role", choices=["scheduler", "worker"])
    parser.add_argument("--host", action="append", default=[])
    parser.add_argument("--port", type=int)
    parser.add_argument("--idle", type=float)
    parser.add_argument("--memory", type=int, default=0)
    parser.add_argument("--name", default=f"sortie-{os.environ['SORTIE_INDEX']}")
    given = parser.parse_args()
    security = security_of(os.environ.pop(KEY_VARIABLE))
    if given.role == "scheduler":
        return asyncio.run(_scheduler.serve(security, given.host, given.idle))
    addresses = _scheduler_addresses(given.host, given.port)
    return asyncio.run(_worker.serve(security, addresses, given.name, given.memory))


if __name__ == "__main__":
    sys.exit(main())
