"""The secret of one Dask cluster: a certificate with its private key, which every member holds."""

from __future__ import annotations

from distributed.security import Security

#: The variable that carries the key to a task. Other users could read it on a command line.
KEY_VARIABLE = "SORTIE_DASK_KEY"


def security_of(key: str) -> Security:
    certificate = key[: key.index("-----BEGIN PRIVATE KEY")]
    parts = {}
    for role in ("client", "scheduler", "worker"):
        parts.update({f"tls_{role}_cert": certificate, f"tls_{role}_key": key})
    return Security(require_encryption=True, tls_ca_file=certificate, **parts)
