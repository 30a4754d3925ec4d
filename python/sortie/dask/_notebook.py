"""What a SortieCluster does for a notebook, in which a cell may be run several times."""

from __future__ import annotations

import concurrent.futures
import logging
import sys
from typing import Any, Iterable

from distributed.core import Status

from .._client.html import DISPLAY_SECONDS, links
from ._scheduler import LOOPBACK

_log = logging.getLogger("sortie")


def at_prompt() -> bool:
    """Whether Python is interactive. IPython and Jupyter's kernels set `sys.ps1` too."""
    return hasattr(sys, "ps1")


def close_earlier_clusters(name: str | None, clusters: Iterable[Any]) -> None:
    """Closes an open cluster of the same name, and warns of one that may have been forgotten.

    A cell that is run again loses its earlier cluster, whose nodes would still be charged for.
    """
    for cluster in clusters:
        if getattr(cluster, "status", None) != Status.running:
            continue
        if cluster.name == name and not cluster.asynchronous:
            _log.warning("Closing the earlier cluster named %s.", name)
            cluster.close()
        elif cluster.worker_spec and name in (None, cluster.name):
            _log.warning(
                "An earlier SortieCluster is still open, and keeps its workers. Restart the kernel "
                "to close all. With name=..., a cell that is run again closes its earlier cluster."
            )


def dashboard_links(cluster: Any) -> dict[str, str]:
    """Returns links to both dashboards, and the ssh command for a tunnel to them, by MIME type."""
    pages = {"Dask's dashboard": cluster.dashboard_link}
    ssh = ""
    server = cluster.scheduler.http_server
    ports = [server.port] if server.address == LOOPBACK else []
    try:
        asked = cluster.executor._job.connection.request("dashboard", ports=ports)
        reply = asked.result(DISPLAY_SECONDS)
        pages["sortie's dashboard"], ssh = reply["url"], reply.get("ssh", "")
    except (concurrent.futures.TimeoutError, RuntimeError):
        _log.warning("Sortie's dashboard is not ready; cluster.executor.dashboard() waits for it.")
    lines = [f"{name}: {url}" for name, url in pages.items()]
    if ssh:
        lines.append(f"From another machine, first run there: {ssh}")
    return {"text/plain": "\n".join(lines), "text/html": links(pages, ssh)}
