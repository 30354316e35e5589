"""The summary on the command line. Every string goes in as `Text`, so nothing in it is read as markup."""

from collections.abc import Mapping, Sequence
from textwrap import indent

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from conformance.reports.overview import Overview
from conformance.reports.tallies import URGENCY, Tally
from conformance.spec.result import KNOWN_PREFIX, Result, SubjectKey
from conformance.spec.text import counted, first_line, for_log

_STYLES = {"error": "bold red", "fail": "bold red", "xpass": "bold magenta", "xfail": "yellow", "pass": "green"}
_MOST_CAUSES = 25
_MOST_NAMES = 3
_MOST_OPS = 500


def text(words: str, style: str = "") -> Text:
    return Text(for_log(words), style)


def table(headings: Sequence[str], rows: Sequence[Sequence[str | Text]]) -> Table:
    result = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in headings:
        result.add_column(text(heading), overflow="fold")
    for row in rows:
        result.add_row(*(text(cell) if isinstance(cell, str) else cell for cell in row))
    return result


def failure_text(result: Result) -> str:
    commands = "\n".join(filter(None, [result.replay_command, result.command]))
    body = "\n\n".join(filter(None, [result.message, commands]))
    return for_log(f"{result.status.upper()}  {result.title}\n\n{indent(body, '  ')}")


def print_overview(console: Console, overview: Overview) -> None:
    causes = [cause for cause in overview.causes if cause.lead.status in ("fail", "xpass")]
    for cause in causes[:_MOST_CAUSES]:
        heading, _, body = failure_text(cause.lead).partition("\n")
        console.print(Text.assemble((heading, _STYLES[cause.lead.status]), "\n", body, "\n"), soft_wrap=True)
    if len(causes) > _MOST_CAUSES:
        console.print(text(f"... and {counted(len(causes) - _MOST_CAUSES, 'more failure')}, in the results file.\n"))
    ran = [key for key, cell in overview.cells.items() if cell.rows]
    if ran:
        console.print(_matrix(overview, ran), "", sep="\n")
    if overview.timings:
        console.print(table(overview.timings[0], overview.timings[1:]), "", sep="\n")
    for line in (*coverage_lines(overview), *_notes(overview)):
        console.print(text(line, "dim"), soft_wrap=True)
    console.print(text(overview.totals), soft_wrap=True)


def _matrix(overview: Overview, ran: Sequence[SubjectKey]) -> Table:
    by_op: dict[str, list[SubjectKey]] = {}
    for key in ran:
        by_op.setdefault(key.op, []).append(key)
    if len(by_op) == 1:
        return _by_output(overview, ran)
    ops = list(by_op)
    if len(ops) > _MOST_OPS:
        # Nobody reads thousands of rows in a log, so those that need attention come first.
        ops.sort(key=lambda op: min(URGENCY[overview.cells[key].tally.status or "skip"] for key in by_op[op]))
    matrix = _by_op(overview, {op: by_op[op] for op in ops[:_MOST_OPS]})
    if len(ops) > _MOST_OPS:
        matrix.add_row(text(f"... and {counted(len(ops) - _MOST_OPS, 'more op')}"))
    return matrix


def _cell(tally: Tally | None) -> Text:
    if tally is None:
        return text("-", "dim")
    share = "" if tally.worst_share is None else f" ({tally.worst_share:.0%} of limit)"
    return Text.assemble((str(tally), _STYLES.get(tally.status or "", "dim")), (share, "dim"))


def _heading(overview: Overview, target: str) -> str:
    return overview.target_label(target).replace(" ", "\n")


def _by_output(overview: Overview, keys: Sequence[SubjectKey]) -> Table:
    unsorted = dict.fromkeys(name for key in keys for name in overview.cells[key].rows)
    # The rows that are not outputs have their names in brackets, and come last.
    names = sorted(unsorted, key=lambda name: name.startswith("("))
    labels = ["" if key.implementation == key.op else f"{key.implementation}\n" for key in keys]
    headings = [label + _heading(overview, key.target) for label, key in zip(labels, keys, strict=True)]
    rows = [[text(name), *(_cell(overview.cells[key].rows.get(name)) for key in keys)] for name in names]
    matrix = table([keys[0].op, *headings], rows)
    matrix.columns[0].no_wrap = True
    return matrix


def _by_op(overview: Overview, by_op: Mapping[str, Sequence[SubjectKey]]) -> Table:
    used = {key.target for keys in by_op.values() for key in keys}
    targets = [target for target in overview.targets if target in used]
    rows = []
    for op, keys in by_op.items():
        cells = []
        for target in targets:
            here = [key for key in keys if key.target == target]
            labels = [text(f"{key.implementation}: " if len(here) > 1 else "") for key in here]
            lines = [label + _cell(overview.cells[key].tally) for label, key in zip(labels, here, strict=True)]
            cells.append(Text("\n").join(lines) if lines else _cell(None))
        rows.append([text(op), *cells])
    return table(["op", *(_heading(overview, target) for target in targets)], rows)


def coverage_lines(overview: Overview) -> list[str]:
    """Return the coverage of each kernel and reference in words, with the least covered first."""
    coverage = overview.least_covered_first
    several_ops = len({each.op for each in coverage}) > 1
    lines = [f"LINES  {each.title if several_ops else each.impl}: {each.words}" for each in coverage[:_MOST_CAUSES]]
    rest = coverage[_MOST_CAUSES:]
    return lines + [f"LINES  ... and {len(rest):,} more, with {int(each.percent)}% or over." for each in rest[:1]]


def _notes(overview: Overview) -> list[str]:
    """One line for each reason, however many subjects share it."""
    several_ops = len({key.op for key in overview.cells}) > 1
    sharing: dict[tuple[str, str], list[SubjectKey]] = {}
    for key, cell in overview.cells.items():
        for note in cell.notes:
            sharing.setdefault(("NOTE" if cell.rows else "SKIP", note), []).append(key)
    lines = []
    for (word, note), keys in sharing.items():
        names = {key.kernel_title if several_ops else key.implementation: None for key in keys}
        who = ", ".join(names) if len(names) <= _MOST_NAMES else counted(len(names), "implementation")
        lines.append(f"{word}  {who} · {', '.join({key.target: None for key in keys})}: {note}")
    for cause in overview.causes:
        if cause.lead.status == "xfail":
            reason = first_line(cause.lead.message).removeprefix(KNOWN_PREFIX)
            lines.append(f"KNOWN  {cause.lead._replace(case=None).title}: {reason} ({counted(cause.count, 'result')})")
    return lines + [f"NOTE  {notice}" for notice in overview.notices]
