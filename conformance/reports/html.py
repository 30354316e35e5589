"""One self-contained HTML page. It holds counts and causes, and so stays small however many results there are."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from conformance.reports.coverage import listing
from conformance.reports.overview import Overview
from conformance.reports.tallies import STATUS_WORDS
from conformance.spec.result import SubjectKey
from conformance.spec.text import counted, printable

_PAGE = Path(__file__).parent / "page"
_MOST_CAUSES, _MOST_LISTINGS = 500, 50
_MARKS = {"error": "!", "fail": "✕", "xpass": "↑", "xfail": "≈", "pass": "✓", "skip": "–", None: ""}


@dataclass(frozen=True)
class _Block:
    row: int
    column: int
    percent: int
    label: str


@dataclass(frozen=True)
class _Bar:
    label: str
    count: int
    height: int  # a percentage, on a log scale
    is_wrong: bool


@dataclass(frozen=True)
class _Drawing:
    row_axis: str
    column_axis: str
    rows: list[int]
    columns: list[int]
    blocks: list[_Block]
    bars: list[_Bar]


def html_page(overview: Overview) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_PAGE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    matrix: dict[str, dict[str, list[SubjectKey]]] = {}
    for key in sorted(overview.cells, key=lambda key: key.op):
        matrix.setdefault(key.op, {}).setdefault(key.target, []).append(key)
    causes = overview.causes
    return environment.get_template("report.html").render(
        overview=overview,
        problems=overview.problems,
        changes=overview.changes,
        matrix=matrix,
        numbers={key: number for number, key in enumerate(overview.cells)},
        causes=[(cause, _drawing(cause.lead.picture)) for cause in causes[:_MOST_CAUSES]],
        causes_left_out=len(causes[_MOST_CAUSES:]),
        coverage=overview.least_covered_first,
        most_listings=_MOST_LISTINGS,
        listing=listing,
        words=STATUS_WORDS,
        marks=_MARKS,
        counted=counted,
    )


def _drawing(picture: Mapping[str, Any] | None) -> _Drawing | None:
    """Return what the page draws for a failure's picture. It comes from a file, so one that makes no sense is None."""
    try:
        return _draw(picture) if picture else None
    except (KeyError, IndexError, TypeError, ValueError, OverflowError):
        return None


def _draw(picture: Mapping[str, Any]) -> _Drawing:
    rows, columns = [int(start) for start in picture["rows"]], [int(start) for start in picture["columns"]]
    row_axis, column_axis = str(picture["row_axis"]), str(picture["column_axis"])
    blocks = []
    for row in range(len(rows) - 1):
        for column in range(len(columns) - 1):
            if percent := int(picture["cells"][row][column]):
                place = ", ".join(filter(None, [_span(row_axis, rows, row), _span(column_axis, columns, column)]))
                blocks.append(_Block(row, column, percent, f"{place}: {percent}% wrong"))
    edges, counts = [float(edge) for edge in picture["edges"]], [int(count) for count in picture["counts"]]
    labels = [*(f"≤{edge:g}" for edge in edges), "more"]
    tallest = math.log1p(max(counts)) or 1
    bars = [
        _Bar(label, count, round(100 * math.log1p(count) / tallest), lower >= 1)
        for label, count, lower in zip(labels, counts, [0.0, *edges], strict=True)
    ]
    return _Drawing(row_axis, column_axis, rows, columns, blocks, bars)


def _span(axis: str, starts: Sequence[int], block: int) -> str:
    first, last = starts[block], starts[block + 1] - 1
    if not axis:
        return ""
    return f"{axis} {first} to {last}" if last > first else f"{axis} {first}"
