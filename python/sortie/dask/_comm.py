"""Teaches Dask the address in a scheduler file, which is sortie://localhost:DIR.

The address names a cluster's directory, which holds the key and knows where the scheduler is now.
So the file holds no secret and cannot go stale. Dask finds this module through the package's entry
point.
"""

from __future__ import annotations

import os
import subprocess
from typing import Any

from distributed.comm.core import Comm, FatalCommClosedError
from distributed.comm.tcp import TLSBackend, TLSConnector

from .._client.job.binary import find_binary
from ._keys import security_of

_last_seen: dict[str, str] = {}  # the address of each directory's scheduler


class _Connector(TLSConnector):
    async def connect(self, address: str, deserialize: bool = True, **_: Any) -> Comm:
        directory = address.partition(":")[2]
        # The address is put back only on success, so that the next try after a failure asks again.
        scheduler = _last_seen.pop(directory, None) or _locate(directory)
        with open(os.path.join(directory, "dask.pem")) as key:
            arguments = security_of(key.read()).get_connection_args("client")
        comm: Comm = await super().connect(scheduler, deserialize, **arguments)
        _last_seen[directory] = scheduler
        return comm


def _locate(directory: str) -> str:
    command = [find_binary(), "dask", "address", "--dir", directory]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode == 124:  # on this error Dask retries until its own timeout
        raise ConnectionRefusedError(
            f"Dask's scheduler is not ready; `sortie why dask --dir {directory}` says why"
        )
    if done.returncode:
        raise FatalCommClosedError(done.stderr.strip())
    return done.stdout.strip()


class Backend(TLSBackend):
    _connector_class = _Connector

    def get_address_host(self, loc: str) -> str:
        return loc.partition(":")[0]

    def resolve_address(self, loc: str) -> str:
        return loc
