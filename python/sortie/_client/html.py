"""How an executor looks in a notebook."""

from __future__ import annotations

import concurrent.futures
import html
from typing import Any, Callable, Iterable, Mapping, Sequence

from .job.job import Job

# A notebook saves its outputs, and an allocation may have thousands of workers.
_MOST_ROWS = 50

_COLUMNS: dict[str, Callable[[Mapping[str, Any]], object]] = {
    "Host": lambda worker: worker["host"],
    "Pool": lambda worker: worker["pool"],
    "State": lambda worker: ": ".join(filter(None, [worker["state"], worker["reason"]])),
    "Cores in use": lambda worker: f"{worker['used_cpus']} of {worker['cpus']}",
    "GPUs": lambda worker: worker["gpus"],
    "Memory": lambda worker: f"{worker['mem'] / (1 << 30):.1f}G",
    "Labels": lambda worker: " ".join(f"{k}={v}" for k, v in (worker["labels"] or {}).items()),
}


#: How long a display waits for the cluster, which may be in the middle of a restart.
DISPLAY_SECONDS = 3


def describe(job: Job, title: str) -> str:
    """Shows the workers of a job's cluster, and a link to its dashboard."""
    if job.ended.done():
        return _summary(title, "shut down")
    dashboard = job.connection.request("dashboard")
    try:
        reply = job.connection.request("workers").result(DISPLAY_SECONDS)
    except concurrent.futures.TimeoutError:
        return _summary(title, "its cluster is busy or away; workers() waits for it")
    except RuntimeError as error:
        return _summary(title, str(error))
    table = _workers_table(title, reply.get("workers", ()))
    try:
        page = dashboard.result(DISPLAY_SECONDS)
    except (concurrent.futures.TimeoutError, RuntimeError):
        return table  # Executor.dashboard() says why there is no link
    return table + links({"Open the dashboard": page["url"]}, page.get("ssh", ""))


def _summary(title: str, remark: str) -> str:
    return f"<p><strong>{html.escape(title)}</strong>: {html.escape(remark)}</p>"


def _workers_table(title: str, workers: Sequence[Mapping[str, Any]]) -> str:
    if not workers:
        return _summary(title, "no workers at present")
    totals = {
        "worker": len(workers),
        "core": sum(worker["cpus"] for worker in workers),
        "GPU": sum(worker["gpus"] for worker in workers),
    }
    remark = ", ".join(f"{n:,} {noun}{'s' * (n != 1)}" for noun, n in totals.items() if n)
    if len(workers) > _MOST_ROWS:
        remark += f"; these are the first {_MOST_ROWS}, and workers() lists all"
    head = _row("th", _COLUMNS)
    body = "".join(
        _row("td", (cell(worker) for cell in _COLUMNS.values())) for worker in workers[:_MOST_ROWS]
    )
    return f"{_summary(title, remark)}<table><thead>{head}</thead><tbody>{body}</tbody></table>"


def links(pages: Mapping[str, str], ssh: str) -> str:
    """Shows links by their names. `ssh` is the command that opens a tunnel to them, if any."""
    link = " and ".join(
        f'<a href="{html.escape(url)}" target="_blank" rel="noreferrer">{html.escape(name)}</a>'
        for name, url in pages.items()
    )
    tunnel = f". If your browser is on another machine, first run <code>{html.escape(ssh)}</code>"
    return f"<p>{link}{tunnel + ' there.' if ssh else ''}</p>"


def _row(tag: str, cells: Iterable[object]) -> str:
    return "<tr>" + "".join(f"<{tag}>{html.escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"
