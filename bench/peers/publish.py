"""Puts the results of a complete run into the manual."""

from __future__ import annotations

import json
import os
from pathlib import Path

from ..testbed import CORES, ROOT, Testbed, check
from . import install
from .comparison import Results
from .workloads import WORKLOADS

PAGE = ROOT / "docs" / "reference" / "peers.md"
CHART = PAGE.with_suffix(".svg")
MARK = "<!-- bench/run peers writes all that follows. -->\n"
_PANELS = {
    "commands": "Commands a second",
    "calls": "Python calls a second",
    "round-trip": "Calls a second, one at a time",
    "echo": "MB/s of a large argument, echoed",
}


def chart_python() -> Path:
    """Installs matplotlib if necessary, and returns a Python that has it."""
    return install.from_pypi("chart", ["matplotlib==3.11.2"])


def write_page(page: Path, tables: str) -> None:
    """Replaces the part of the page after `MARK`, and keeps the prose before it."""
    prose, mark, _ = page.read_text().partition(MARK)
    check(bool(mark), f"{page} lacks the line {MARK}")
    chart = f"![Rates of commands, calls and large arguments, for each runtime]({CHART.name})"
    page.write_text(f"{prose}{MARK}\n{chart}\n\n{tables}\n")


def draw_chart(testbed: Testbed, results: Results, image: Path) -> None:
    def bars(workload: str) -> list[tuple[str, float, bool]]:
        is_rate = WORKLOADS[workload].more_is_better
        return [
            (
                peer.title.replace("`", "") + "*" * bool(peer.caveat),
                figure if is_rate else 1000 / figure,
                peer.ours,
            )
            for peer in results.peers
            if (figure := results.figure(peer.name, workload))
        ]

    caveats = "; ".join(f"{peer.title} {peer.caveat}" for peer in results.peers if peer.caveat)
    chart = {
        "panels": [{"title": title, "bars": bars(name)} for name, title in _PANELS.items()],
        "caption": f"Each has the same {CORES} cores, and longer is better. The standing cluster "
        f"syncs its journal.\n* Held back here: {caveats}.",
    }
    source = testbed.scratch / "chart.json"
    source.write_text(json.dumps(chart))
    env = {"PYTHONPATH": os.fspath(ROOT)}
    testbed.run(chart_python(), "-m", "bench.peers.chart", source, image, env=env)
