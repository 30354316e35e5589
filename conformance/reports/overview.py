"""The counts and the failures that every report shows, and the exit status that they add up to."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from conformance.model.implementation import REFERENCE
from conformance.model.result import (
    AVAILABLE,
    GUARDS,
    KNOWN,
    LIMITS,
    READONLY,
    STATUSES,
    WEAK_EVIDENCE,
    Result,
    SubjectKey,
)
from conformance.model.text import counted, listed
from conformance.reports.baseline import Changes
from conformance.reports.completeness import doubts_of_every_shard, missing_shards, unmet_requirements
from conformance.stored.results import Results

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
    # Reasons for skips, limits, own tolerances and weak evidence. Some have a count of the cases that they are about.
    cases_by_note: Counter[str] = field(default_factory=Counter)

    @property
    def notes(self) -> list[str]:
        return [f"{note} ({counted(cases, 'case')})" if cases else note for note, cases in self.cases_by_note.items()]

    def add_note(self, result: Result) -> None:
        if result.message and (result.message in self.cases_by_note or len(self.cases_by_note) < _MOST_NOTES):
            is_counted = result.check == AVAILABLE or result.message.startswith(WEAK_EVIDENCE)
            self.cases_by_note[result.message] += is_counted and result.case is not None and not result.rank


@dataclass
class Cause:
    """The result that holds the message, and the number of results that it stands for."""

    lead: Result
    count: int = 0


_URGENCY = {status: rank for rank, status in enumerate(STATUSES)}
MEMORY_ROW = "(inputs and guard zones)"
CALL_ROW = "(the call itself)"
_MOST_NOTES = 20
_EXIT_STATUSES = {"passed": 0, "failed": 1, "incomplete": 2}


class Overview:
    """One job of several is not the whole, and is not blamed for what the other jobs are to run."""

    def __init__(
        self, results: Results, is_whole: bool = False, changes: Changes | None = None, only_regressions: bool = False
    ) -> None:
        self.runs, self.environment, self.changes = results.runs, results.environment, changes
        self._is_whole, self._only_regressions = is_whole, only_regressions
        self.cells: dict[SubjectKey, Cell] = {}
        self.counts: Counter[str] = Counter()
        self.notices: list[str] = []
        self._causes: dict[object, Cause] = {}
        self._executed: set[SubjectKey] = set()
        self._origins: dict[str | None, str] = {}  # by captured op, of its first failure
        self._call_order = {op: place for run in self.runs for place, op in enumerate(run.call_order)}
        for result in results.results:
            self._add(result)
        with_a_kernel = {key.op for key in self._executed if key.impl != REFERENCE}
        if without := sorted({key.op for key in self._executed} - with_a_kernel):
            ops = f" for {listed(without)}" if with_a_kernel else ""
            self.notices.append(f"Only the reference ran{ops}, so this says nothing about any other implementation.")
        self.notices += [*self.not_run, *self._first_wrong_calls()]
        if self._executed and (kinds := list(dict.fromkeys(kind for run in self.runs for kind in run.not_tried))):
            self.notices.append(
                f"Not tried, where the op does not promise them: {listed(kinds)} inputs. --probe adds them."
            )
        if only_regressions:
            self.notices.append("Only changes since the baseline count towards the verdict.")

    def _add(self, result: Result) -> None:
        self.counts[result.status] += 1
        if result.status not in ("pass", "skip"):
            self._add_to_cause(result)
        if result.origin and result.status == "fail":
            self._origins.setdefault(result.op, result.origin)
        if result.executed:
            self._executed.add(result.subject)
        if result.op is None:
            self.notices.append(result.message or "")
            return
        key = result.subject
        cell = self.cells.get(key) or self.cells.setdefault(key, Cell())
        if result.check != LIMITS:
            cell.tally.add(result)
        if result.status in ("pass", "skip"):
            cell.add_note(result)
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

    @cached_property
    def causes(self) -> list[Cause]:
        return sorted(
            self._causes.values(), key=lambda cause: (_URGENCY[cause.lead.status], self._place_of(cause.lead.op))
        )

    def _place_of(self, op: str | None) -> int:
        return self._call_order.get(op or "", 0)

    def _first_wrong_calls(self) -> list[str]:
        ops = sorted(self._origins, key=self._place_of)
        lines = [f"  {number}. {op}, {self._origins[op]}" for number, op in enumerate(ops, 1)]
        return ["\n".join(["These ops fail, in the order of their first call:", *lines])] if lines else []

    @cached_property
    def targets(self) -> list[str]:
        """Those that ran come first. Required ones are listed even where nothing was tried on them."""
        wanted = [target for run in self.runs for target in (*run.named_targets, *run.required_targets)]
        targets = dict.fromkeys([*(key.target for key in self.cells), *wanted])
        executed = {key.target for key in self._executed}
        return sorted(targets, key=lambda target: (target not in executed, target))

    def target_label(self, target: str) -> str:
        device = self.environment["devices"].get(target, {})
        return f"{target} (emulated)" if device.get("emulated") else target

    @cached_property
    def problems(self) -> list[str]:
        """Why these results cannot count as a pass or a failure."""
        problems = [gap.message for run in self.runs for gap in run.gaps if not gap.after_failure]
        if any(not run.complete and all(gap.after_failure for gap in run.gaps) for run in self.runs):
            problems.insert(0, "the run was interrupted, so it is incomplete")
        problems += [cause.lead.message or "" for cause in self.causes if cause.lead.status == "error"]
        if self._is_whole:
            problems += missing_shards(self.runs, self._executed) or doubts_of_every_shard(self.runs)
        reasons = {key: next(iter(cell.notes), None) for key, cell in self.cells.items()}
        if not problems:
            problems += unmet_requirements(self.runs, reasons, self._executed, self._is_whole)
        if not problems and not self._executed:
            problems.append(f"nothing ran: {next(filter(None, reasons.values()), 'there was no case to run')}")
        return list(dict.fromkeys(problems))

    @property
    def not_run(self) -> list[str]:
        """What was left out because of a failure, or because the user said so."""
        checks = dict.fromkeys(", ".join(run.skipped_checks) for run in self.runs if run.skipped_checks)
        after_failures = [gap.message for run in self.runs for gap in run.gaps if gap.after_failure]
        return [*after_failures, *(f"These checks were switched off: {each}." for each in checks)]

    @property
    def verdict(self) -> str:
        if self.problems:
            return "incomplete"
        if self._only_regressions and self.changes is not None:
            return "failed" if self.changes.has_regressions else "passed"
        return "failed" if self.counts["fail"] or self.counts["xpass"] else "passed"

    @property
    def exit_status(self) -> int:
        return _EXIT_STATUSES[self.verdict]

    @property
    def levels_and_seeds(self) -> list[tuple[str, str]]:
        return list(dict.fromkeys((str(run.level), str(run.seed)) for run in self.runs))

    @property
    def totals(self) -> str:
        parts = [f"{self.counts[status]:,} {STATUS_WORDS[status]}" for status in STATUSES if self.counts[status]]
        return f"{counted(self.counts.total(), 'result')}: {', '.join(parts) or 'none'}"
