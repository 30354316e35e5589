"""The counts and the failures that every report shows, and the exit status that they add up to."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from conformance.model.implementation import REFERENCE
from conformance.model.result import GUARDS, KNOWN, LIMITS, READONLY, STATUSES, Result, SubjectKey
from conformance.model.text import counted
from conformance.stored.results import Results, Run

#: How a status is spoken of in reports. None is a cell in which nothing was even tried.
STATUS_WORDS = {
    "error": "error", "fail": "failed", "xpass": "fixed", "xfail": "known", "pass": "passed", "skip": "skipped",
    None: "never run",
}  # fmt: skip


@dataclass
class Tally:
    """Cases, each counted under its most urgent status."""

    cases: dict[str | None, str] = field(default_factory=dict)
    worst_share: float | None = None  # among the passes

    def add(self, result: Result) -> None:
        earlier = self.cases.get(result.case)
        if earlier is None or _URGENCY[result.status] < _URGENCY[earlier]:
            self.cases[result.case] = result.status
        if result.status == "pass" and result.error_share is not None:
            self.worst_share = max(self.worst_share or 0.0, result.error_share)

    @property
    def counts(self) -> Counter[str]:
        return Counter(status for case, status in self.cases.items() if case is not None)

    @property
    def status(self) -> str | None:
        return min(self.cases.values(), key=_URGENCY.__getitem__, default=None)

    def __str__(self) -> str:
        counts = self.counts
        parts = [f"{counts[status]:,} {STATUS_WORDS[status]}" for status in STATUSES if counts[status]]
        return ", ".join(parts if self.status in counts else [STATUS_WORDS[self.status], *parts])


@dataclass
class Cell:
    tally: Tally = field(default_factory=Tally)
    rows: dict[str, Tally] = field(default_factory=dict)  # by output, and one for the checks on memory
    notes: dict[str, None] = field(default_factory=dict)  # reasons for skips, limits and own tolerances


@dataclass
class Cause:
    """The result that holds the message, and the number of results that it stands for."""

    lead: Result
    count: int = 0


_URGENCY = {status: rank for rank, status in enumerate(STATUSES)}
MEMORY_ROW = "(inputs and guard zones)"
CALL_ROW = "(the call itself)"
_MOST_NOTES = 20


class Overview:
    def __init__(self, results: Results) -> None:
        self.runs, self.environment = results.runs, results.environment
        self.cells: dict[SubjectKey, Cell] = {}
        self.counts: Counter[str] = Counter()
        self.notices: list[str] = []
        self._causes: dict[object, Cause] = {}
        self._executed_targets: set[str | None] = set()
        for result in results.results:
            self._add(result)
        if {key.impl for key, cell in self.cells.items() if cell.rows} == {REFERENCE}:
            self.notices.append("Only the reference ran, so this says nothing about any other implementation.")

    def _add(self, result: Result) -> None:
        self.counts[result.status] += 1
        if result.status not in ("pass", "skip"):
            self._add_to_cause(result)
        if result.executed:
            self._executed_targets.add(result.target)
        if result.op is None:
            self.notices.append(result.message or "")
            return
        key = result.subject
        cell = self.cells.get(key) or self.cells.setdefault(key, Cell())
        if result.check != LIMITS:
            cell.tally.add(result)
        if result.message and result.status in ("pass", "skip") and len(cell.notes) < _MOST_NOTES:
            cell.notes[result.message] = None
        if result.case is not None and result.check != KNOWN and (result.output or result.status != "skip"):
            output = f"{result.stage}: {result.output}" if result.stage and result.output else result.output
            row = MEMORY_ROW if result.check in (READONLY, GUARDS) else output or CALL_ROW
            (cell.rows.get(row) or cell.rows.setdefault(row, Tally())).add(result)

    def _add_to_cause(self, result: Result) -> None:
        kind = result.cause or (result.stage, result.check, result.output)
        cause = self._causes.setdefault((result.subject, result.status, kind), Cause(result))
        cause.count += 1
        if result.picture is not None and cause.lead.picture is None:
            cause.lead = result

    @property
    def causes(self) -> list[Cause]:
        return sorted(self._causes.values(), key=lambda cause: _URGENCY[cause.lead.status])

    @property
    def targets(self) -> list[str]:
        """Those that ran come first. Required ones are listed even where nothing was tried on them."""
        wanted = [target for run in self.runs for target in (*run.named_targets, *run.required_targets)]
        targets = dict.fromkeys([*(key.target for key in self.cells), *wanted])
        return sorted(targets, key=lambda target: (target not in self._executed_targets, target))

    def target_label(self, target: str) -> str:
        device = self.environment["devices"].get(target, {})
        return f"{target} (emulated)" if device.get("emulated") else target

    def problems(self, whole: bool = True) -> list[str]:
        """Why these results cannot count as a pass or a failure. A job that is not the `whole` lacks other jobs'."""
        problems = [] if all(run.complete for run in self.runs) else ["the run was interrupted, so it is incomplete"]
        errors = [cause.lead for cause in self.causes if cause.lead.status == "error"]
        problems += dict.fromkeys(error.message or "" for error in errors)
        if whole:
            problems += missing_shards(self.runs)
        named = {target for run in self.runs for target in run.named_targets}
        required = {target for run in self.runs for target in run.required_targets if whole or not named}
        if not problems:
            for target in sorted((named | required) - self._executed_targets):
                problems.append(
                    f"{'required ' * (target in required)}target {target} ran no kernel: {self._why(target)}"
                )
        if not problems and not self._executed_targets:
            problems.append(f"nothing ran: {self._why(None)}")
        return problems

    def _why(self, target: str | None) -> str:
        notes = (note for key, cell in self.cells.items() if target in (None, key.target) for note in cell.notes)
        return next(notes, "no selected implementation has a case to run" + (" on it" if target else ""))

    def exit_status(self, problems: Sequence[str]) -> int:
        return ("passed", "failed", "incomplete").index(self.verdict(problems))

    def verdict(self, problems: Sequence[str]) -> str:
        return "incomplete" if problems else "failed" if self.counts["fail"] or self.counts["xpass"] else "passed"

    @property
    def levels_and_seeds(self) -> list[tuple[str, str]]:
        return list(dict.fromkeys((str(run.level), str(run.seed)) for run in self.runs))

    @property
    def totals(self) -> str:
        parts = [f"{self.counts[status]:,} {STATUS_WORDS[status]}" for status in STATUSES if self.counts[status]]
        return f"{counted(self.counts.total(), 'result')}: {', '.join(parts) or 'none'}"


def missing_shards(runs: Sequence[Run]) -> list[str]:
    seen: dict[tuple[str, int], set[int]] = {}
    for run in runs:
        if run.shard:
            seen.setdefault((run.selection, run.shard[1]), set()).add(run.shard[0])
    return [
        f"missing shard {', '.join(f'{number}/{count}' for number in missing)}"
        for (_, count), numbers in seen.items()
        if (missing := [number for number in range(1, min(count, 1000) + 1) if number not in numbers])
    ]
