"""Markdown for a CI job's summary."""

import re
from collections.abc import Sequence

from conformance.reports.overview import Overview
from conformance.reports.tallies import STATUS_WORDS
from conformance.reports.terminal import failure_text
from conformance.spec.text import counted, printable

_MARKS = {"error": "💥", "fail": "❌", "xpass": "❗", "xfail": "⚠️", "pass": "✅", "skip": "⏭️"}
# GitHub drops a job summary of over 1 MiB.
_MOST_CAUSES, _MOST_LINES = 30, 100
# Punctuation with a meaning, an underscore at either end of a word, a list's bullet, and the `//` of a link.
_MARKUP = re.compile(r"[\\`*\[\]|~#!$@]|(?<![^\W_])_|_(?![^\W_])|^[-+]|(?<=:)/(?=/)")


def markdown(overview: Overview) -> str:
    lines = [f"## Conformance: {overview.verdict}", "", overview.totals, ""]
    lines += _section("Problems", overview.problems)
    lines += [*_matrix(overview), ""]
    if overview.changes:
        for heading, entries in overview.changes.sections:
            lines += _section(heading, entries)
    causes = overview.causes
    for cause in causes[:_MOST_CAUSES]:
        block = failure_text(cause.lead)
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", block))])
        lines += [f"{fence}text", block, fence, ""]
    if len(causes) > _MOST_CAUSES:
        lines += [f"... and {counted(len(causes) - _MOST_CAUSES, 'more failure')}.", ""]
    notes = [f"{key.title}: {note}" for key, cell in overview.cells.items() for note in cell.notes]
    if overview.timings:
        headings, *rows = ([_plain(cell) for cell in row] for row in overview.timings[: 1 + _MOST_LINES])
        lines += ["### Timings", "", *_table(headings, rows), ""]
    lines += _section("Lines", [f"{each.title}: {each.words}" for each in overview.least_covered_first])
    return "\n".join(lines + _section("Skips and limits", overview.notices + notes))


def _matrix(overview: Overview) -> list[str]:
    targets = overview.targets
    rows: dict[str, dict[str, list[str]]] = {}
    for key, cell in overview.cells.items():
        entry = f"{_MARKS.get(cell.tally.status or '', '')} {_plain(key.implementation)}: {cell.tally}"
        rows.setdefault(key.op, {}).setdefault(key.target, []).append(entry)
    body = [
        [_plain(op), *("<br>".join(cells.get(x, [STATUS_WORDS[None]])) for x in targets)] for op, cells in rows.items()
    ]
    return _table(["op", *(_plain(overview.target_label(target)) for target in targets)], body)


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    return [f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows)]


def _section(heading: str, entries: Sequence[str]) -> list[str]:
    if not entries:
        return []
    items = [f"- {_plain(entry)}" for entry in entries[:_MOST_LINES]]
    if len(entries) > _MOST_LINES:
        items.append(f"- ... and {len(entries) - _MOST_LINES:,} more")
    return [f"### {heading}", "", *items, ""]


def _plain(words: str) -> str:
    """Text that no Markdown renderer reads as anything else. An underscore inside a word is harmless."""
    words = printable(words).replace("\n", " ").replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _MARKUP.sub(r"\\\g<0>", words)
