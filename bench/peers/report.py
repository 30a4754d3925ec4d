"""Formats the results as Markdown, for the terminal and for the manual."""

from __future__ import annotations

import math
import textwrap
from collections import defaultdict
from typing import Sequence

from ..table import number
from .comparison import Results
from .runtimes import PEERS, Peer
from .targets import TARGETS, Verdict, judge
from .workloads import WORKLOADS, Workload

#: There is a table for each kind of workload, as a peer does either all of a kind or none of it.
_HEADINGS = {
    "commands": "Commands",
    "calls": "Python calls",
    "map": "Python's `map`",
    "actors": "Actors",
    "mpi-calls": "Python calls with MPI",
    "mpi-programs": "MPI programs",
    "mix": "Packing MPI tasks of many sizes",
}
_PAGE_WIDTH = 120


def markdown(results: Results) -> str:
    """Returns the figures, the reasons for missing figures, and the sizes of the workloads."""
    figures = [_figures(results, kind) for kind in _HEADINGS]
    return "\n\n".join(filter(None, [*figures, _not_measured(results), _sizes(results)]))


def targets(results: Results, full_size: bool) -> str:
    """Returns the table of targets. They are set for the full sizes, and not checked at others."""

    def row(verdict: Verdict) -> list[str]:
        target = verdict.target
        workload = WORKLOADS[target.workload]
        against = "the ideal"
        if verdict.rival:
            against = f"{PEERS[verdict.rival].title}: {_number(verdict.rival_figure)}"
        if len(target.rivals) > 1:
            present = [rival for rival in target.rivals if rival not in verdict.absent]
            against += f", the best of {', '.join(present)}"
        if verdict.absent:
            against += f"; no figure from {', '.join(verdict.absent)}"
        return [
            workload.name,
            f"{target.ours}: {_number(verdict.figure)} {workload.unit}",
            against,
            number(verdict.ratio) if 0 < verdict.ratio < math.inf else "none",
            f"{target.limit:g} or {'more' if workload.more_is_better else 'less'}",
            ("yes" if verdict.is_met else "**no**") if full_size else "not checked",
        ]

    verdicts = filter(None, (judge(target, results) for target in TARGETS))
    header = ["Workload", "Result", "Against", "Ratio", "Target", "Met"]
    return "## Targets\n\n" + _table(header, [row(verdict) for verdict in verdicts], [3])


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], numeric: Sequence[int]) -> str:
    rule = "|".join("--:" if column in numeric else "---" for column in range(len(header)))
    lines = [f"| {' | '.join(row)} |" for row in [header, *rows]]
    return "\n".join([lines[0], f"|{rule}|", *lines[1:]])


def _number(figure: float) -> str:
    return number(figure) if math.isfinite(figure) else "not reached"


def _figures(results: Results, kind: str) -> str:
    def cell(peer: Peer, workload: Workload) -> str:
        figure = results.figure(peer.name, workload.name)
        return "no result" if figure is None else _number(figure)

    workloads = [workload for workload in results.workloads if workload.kind == kind]
    peers = [peer for peer in results.peers if kind in peer.drivers]
    if not (workloads and peers):
        return ""
    sentences = dict.fromkeys(workload.description for workload in workloads)
    prose = textwrap.fill(" ".join(sentences), _PAGE_WIDTH)
    header = ["Runtime", *(f"{workload.title} ({workload.unit})" for workload in workloads)]
    rows = [[peer.title, *(cell(peer, workload) for workload in workloads)] for peer in peers]
    return f"## {_HEADINGS[kind]}\n\n{prose}\n\n{_table(header, rows, range(1, len(header)))}"


def _not_measured(results: Results) -> str:
    """Lists what was skipped or failed. Peers that lack the same for one reason share a row."""
    workloads = defaultdict(list)
    for (peer, workload), cause in results.causes.items():
        workloads[peer, cause].append(f"`{workload}`")
    peers = defaultdict(list)
    for (peer, cause), names in workloads.items():
        sentence = f"It {cause.replace('<', '&lt;').rstrip('.')}."
        peers[", ".join(names), sentence].append(PEERS[peer].title)
    rows = [["; ".join(titles), *shared] for shared, titles in peers.items()]
    table = _table(["Runtime", "Workloads", "Why"], rows, [])
    return f"## What was not measured\n\n{table}" if rows else ""


def _sizes(results: Results) -> str:
    def row(workload: Workload) -> list[str]:
        peers = defaultdict(list)
        for peer in results.peers:
            if results.figure(peer.name, workload.name) is not None:
                peers[results.sizes[peer.name, workload.name]].append(peer.name)
        largest, *smaller = sorted(peers, reverse=True) or [0]
        counted = workload.counted.removesuffix("s") if largest == 1 else workload.counted
        others = "; ".join(f"{size:,} for {', '.join(peers[size])}" for size in smaller)
        shown = f"{_HEADINGS[workload.kind]}: {workload.title}"
        return [f"`{workload.name}`", shown, f"{largest:,} {counted}", others]

    header = ["Workload", "Table and column", "Size", "Smaller sizes for slower runtimes"]
    rows = [row(workload) for workload in results.workloads]
    return "## Sizes of the workloads\n\n" + _table(header, rows, [])
