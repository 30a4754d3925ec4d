"""Figures, their targets, and the Markdown that shows them."""

from __future__ import annotations

import statistics
from dataclasses import dataclass, replace
from typing import Sequence, Union

HEADER = (
    "| Name | Work | sortie | Baseline | Ratio | Target | Met | Journal synced |\n"
    "|---|---|--:|---|--:|---|---|---|"
)


@dataclass(frozen=True)
class Baseline:
    name: str
    value: float


@dataclass(frozen=True)
class Under:
    """A target that the figure must stay below."""

    limit: float

    def is_met(self, row: Row) -> bool:
        return row.value < self.limit

    def text(self, unit: str) -> str:
        return f"under {self.limit:g} {unit}"


@dataclass(frozen=True)
class AtLeast:
    """A target that the figure must reach."""

    limit: float

    def is_met(self, row: Row) -> bool:
        return row.value >= self.limit

    def text(self, unit: str) -> str:
        return f"{self.limit:,g} {unit} or more"


@dataclass(frozen=True)
class TimesBaseline:
    """A target that a rate must reach, as a multiple of the baseline's rate."""

    least: float

    def is_met(self, row: Row) -> bool:
        return row.baseline is not None and row.value >= self.least * row.baseline.value

    def text(self, unit: str) -> str:
        return f"ratio of {self.least:g} or more"


@dataclass(frozen=True)
class UnderBaseline:
    """A target that a cost must stay below, as a multiple of the baseline's cost."""

    most: float = 1

    def is_met(self, row: Row) -> bool:
        return row.baseline is not None and row.value < self.most * row.baseline.value

    def text(self, unit: str) -> str:
        return f"ratio under {self.most:g}"


Target = Union[Under, AtLeast, TimesBaseline, UnderBaseline]


@dataclass(frozen=True)
class Row:
    work: str
    value: float
    unit: str
    target: Target | None
    synced: bool
    baseline: Baseline | None = None


def median(rounds: Sequence[Row]) -> Row:
    """Returns one row with the median figures of several rounds."""
    baseline = rounds[0].baseline
    if baseline:
        values = [row.baseline.value for row in rounds if row.baseline]
        baseline = replace(baseline, value=statistics.median(values))
    value = statistics.median(row.value for row in rounds)
    return replace(rounds[0], value=value, baseline=baseline)


def line(name: str, row: Row, full_size: bool) -> str:
    """Formats a row. Targets are set for the full sizes, and are not checked at other sizes."""
    baseline = ratio = "none"
    if row.baseline:
        baseline = f"{row.baseline.name}: {number(row.baseline.value)} {row.unit}"
        ratio = f"{row.value / row.baseline.value:.2f}"
    met = "not checked"
    if row.target and full_size:
        met = "yes" if row.target.is_met(row) else "**no**"
    cells = [
        name,
        row.work,
        f"{number(row.value)} {row.unit}",
        baseline,
        ratio,
        row.target.text(row.unit) if row.target else "none",
        met,
        "yes" if row.synced else "no",
    ]
    return f"| {' | '.join(cells)} |"


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
