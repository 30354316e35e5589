"""Counting the cases of one subject, for its cell in a report's table."""

from collections import Counter
from dataclasses import dataclass, field

from conformance.spec.result import STATUSES, Result
from conformance.spec.text import counted

#: How a status is spoken of in reports. None is a cell in which nothing was even tried.
STATUS_WORDS = {
    "error": "error", "fail": "failed", "xpass": "fixed", "xfail": "known", "pass": "passed", "skip": "skipped",
    None: "never run",
}  # fmt: skip
#: The most urgent status has the lowest number.
URGENCY = {status: rank for rank, status in enumerate(STATUSES)}
_MOST_NOTES = 20


def counts_in_words(counts: Counter[str]) -> list[str]:
    return [f"{counts[status]:,} {STATUS_WORDS[status]}" for status in STATUSES if counts[status]]


@dataclass
class Tally:
    """Cases, each counted under its most urgent status."""

    cases: dict[str | None, str] = field(default_factory=dict)
    worst_share: float | None = None  # among the passes

    def add(self, result: Result) -> None:
        earlier = self.cases.get(result.case)
        if earlier is None or URGENCY[result.status] < URGENCY[earlier]:
            self.cases[result.case] = result.status
        if result.status == "pass" and result.error_share is not None:
            self.worst_share = max(self.worst_share or 0.0, result.error_share)

    @property
    def counts(self) -> Counter[str]:
        return Counter(status for case, status in self.cases.items() if case is not None)

    @property
    def status(self) -> str | None:
        return min(self.cases.values(), key=URGENCY.__getitem__, default=None)

    def __str__(self) -> str:
        counts = self.counts
        parts = counts_in_words(counts)
        if self.status not in counts:  # it comes from a result that has no case, or nothing was tried
            parts.insert(0, STATUS_WORDS[self.status])
        return ", ".join(parts)


@dataclass
class Cell:
    tally: Tally = field(default_factory=Tally)
    rows: dict[str, Tally] = field(default_factory=dict)  # by output, and one for the checks on memory
    # Reasons for skips, limits, own tolerances and weak evidence. Each counts the cases that it is about.
    cases_by_note: Counter[str] = field(default_factory=Counter)
    _latest_cases: dict[str, str] = field(default_factory=dict)  # by note

    @property
    def notes(self) -> list[str]:
        return [f"{note} ({counted(cases, 'case')})" if cases else note for note, cases in self.cases_by_note.items()]

    def add_note(self, result: Result) -> None:
        note = result.message
        if not note or (note not in self.cases_by_note and len(self.cases_by_note) >= _MOST_NOTES):
            return
        self.cases_by_note.setdefault(note, 0)
        # A case counts once, however many of its outputs and ranks have the note.
        if result.case is not None and self._latest_cases.get(note) != result.case:
            self._latest_cases[note] = result.case
            self.cases_by_note[note] += 1
