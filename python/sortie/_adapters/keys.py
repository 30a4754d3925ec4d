"""Keys for the connections that an adapter makes beside the cluster's own."""

from __future__ import annotations

import subprocess

from .._client.job.binary import find_binary


def new_key() -> str:
    """Returns a new certificate and its private key as PEM, which Python itself cannot make."""
    return subprocess.check_output([find_binary(), "dask", "new-key"], text=True)
