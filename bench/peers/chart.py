"""Draws the headline chart. This is a separate program, as matplotlib has its own environment.

usage: python -m bench.peers.chart PANELS.json IMAGE
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from ..table import number

# The background is transparent, so each colour must be visible on both light and dark pages.
INK, OURS, THEIRS = "#747d88", "#2f81f7", "#959da5"


def _draw_panel(axes: Any, title: str, bars: list[tuple[str, float, bool]], rows: int) -> None:
    names, figures, ours = zip(*sorted(bars, key=lambda bar: -bar[1]))
    drawn = axes.barh(names, figures, height=0.68, color=[OURS if own else THEIRS for own in ours])
    labels = axes.bar_label(drawn, [number(figure) for figure in figures], padding=4)
    for own, *texts in zip(ours, labels, axes.get_yticklabels()):
        for text in texts:
            text.set(color=OURS if own else INK, weight="bold" if own else "normal")
    axes.set_title(title, loc="left", weight="bold", size="medium")
    axes.set(xticks=[], xlim=(0, 1.25 * max(figures)), ylim=(rows - 0.4, -0.6))
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def main(source: str, image: str) -> None:
    chart = json.loads(Path(source).read_text())
    # With a fixed salt and no date, the same figures give the same file.
    style = {"text.color": INK, "axes.edgecolor": INK, "font.size": 11, "svg.hashsalt": "sortie"}
    matplotlib.rcParams.update(style)
    figure = Figure(figsize=(10.5, 6.2))
    figure.set_layout_engine("constrained", h_pad=0.1, w_pad=0.1)
    pairs = [chart["panels"][:2], chart["panels"][2:]]
    heights = [max(len(panel["bars"]) for panel in pair) for pair in pairs]
    for row, pair, height in zip(figure.subplots(2, 2, height_ratios=heights), pairs, heights):
        for axes, panel in zip(row, pair):
            _draw_panel(axes, panel["title"], panel["bars"], height)
    figure.supxlabel(chart["caption"], size="small")
    figure.savefig(image, transparent=True, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
