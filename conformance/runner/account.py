"""Holding what one plan got against what it needs: a run is whole only when everything planned has a verdict."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum

from conformance.checks.finding import Doubt
from conformance.model.result import VALUES, Result, SubjectKey
from conformance.model.target import Device
from conformance.model.text import counted
from conformance.planning.demands import Demand
from conformance.runner.entry import Entry, Outline, Slot, SubjectOutline
from conformance.stored.results import Gap, Run
from conformance.worker.environment import describe_environment

# In fewer cases than this, an output may well be NaN or unchanged by chance.
_MANY_CASES = 8
_MOST_NAMES = 3


class Ending(Enum):
    FINISHED = "it ended too soon"
    INTERRUPTED = "it was interrupted"
    AFTER_FAILURE = "it stopped after a failure"


@dataclass
class _Record:
    """What one subject has got so far."""

    obstacle: Result | None = None
    executed_cases: int = 0
    statuses: set[str] = field(default_factory=set)
    stages: set[str | None] = field(default_factory=set)
    was_compared: bool = False
    first_skip: str | None = None
    without_verdict: Counter[str] = field(default_factory=Counter)  # by reason
    was_given_up: bool = False
    doubts: dict[str, Doubt | None] = field(default_factory=dict)

    @property
    def failed(self) -> bool:
        return not self.statuses.isdisjoint({"fail", "xfail"})

    def add(self, entry: Entry) -> None:
        if entry.obstacle is not None:
            self.obstacle = self.obstacle or entry.obstacle
            self.without_verdict[entry.obstacle.message or ""] += 1
        if entry.why_no_verdict is not None:
            self.without_verdict[entry.why_no_verdict] += 1
        self.was_given_up |= entry.was_given_up
        self.executed_cases += any(result.executed for result in entry.results)
        for result in filter(None, (entry.obstacle, *entry.results)):
            self.statuses.add(result.status)
            if result.executed:
                self.stages.add(result.stage)
                self.was_compared |= result.check == VALUES
            elif self.first_skip is None:
                self.first_skip = result.message
        for output, doubt in entry.doubts.items():
            if doubt is None or self.doubts.get(output, Doubt.EMPTY) is Doubt.EMPTY:
                self.doubts[output] = doubt


class Account:
    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        self._records = {key: _Record() for key in outline.subjects}
        self._waiting = dict.fromkeys(outline.slots)
        self._planned = Counter(slot.subject for slot in outline.slots)
        self._elsewhere = set(outline.elsewhere)
        self._is_narrowed = outline.header.narrowed
        self._devices: dict[str, Device] = {}

    @property
    def has_work(self) -> bool:
        return self._planned.total() > 0

    @property
    def has_failure(self) -> bool:
        return any("fail" in record.statuses for record in self._records.values())

    def add(self, entry: Entry) -> None:
        self._records[entry.slot.subject].add(entry)
        self._devices = {**self._devices, **entry.devices}
        self._waiting.pop(entry.slot, None)

    def strike(self, slot: Slot) -> None:
        """The user has taken this case out of the plan."""
        self._waiting.pop(slot, None)
        self._planned[slot.subject] -= 1
        self._is_narrowed = True
        if not self._planned[slot.subject]:
            self._elsewhere.add(slot.subject)

    def note_on(self, subject: SubjectKey) -> Result | None:
        """The one result that is about the subject as a whole."""
        return self._records[subject].obstacle or self.outline.subjects[subject].limits

    def run_so_far(self) -> Run:
        return replace(self.outline.header, complete=False, environment=describe_environment(self._devices))

    def finished_run(self, ending: Ending) -> Run:
        gaps = [*self._cases_that_never_ran(ending), *self._cases_without_verdict()]
        complete = ending is not Ending.INTERRUPTED and all(gap.after_failure for gap in gaps)
        if not self._waiting and ending is Ending.FINISHED:
            gaps += [*self._unmet_demands(), *self._empty_comparisons()]
        return replace(
            self.run_so_far(),
            complete=complete,
            narrowed=self._is_narrowed or ending is Ending.AFTER_FAILURE or any(gap.after_failure for gap in gaps),
            unavailable=[
                key for key, each in self._records.items() if each.without_verdict and not each.executed_cases
            ],
            gaps=gaps,
        )

    def _cases_that_never_ran(self, ending: Ending) -> Iterator[Gap]:
        if self._waiting:
            subjects = list(dict.fromkeys(slot.subject for slot in self._waiting))
            share = f"{len(self._waiting):,} of {counted(self._planned.total(), 'planned case')}"
            message = f"{share} did not run, as {ending.value}: {_listed(subjects)}"
            yield Gap(message, after_failure=ending is Ending.AFTER_FAILURE)

    def _cases_without_verdict(self) -> Iterator[Gap]:
        """A subject that ran nothing is unavailable. One that ran something must run everything."""
        for key, record in self._records.items():
            if record.executed_cases or record.was_given_up:
                for reason, count in record.without_verdict.items():
                    after_failure = record.was_given_up and "fail" in record.statuses
                    yield Gap(f"{key.title} has no verdict on {counted(count, 'case')}: {reason}", after_failure)

    def _unmet_demands(self) -> Iterator[Gap]:
        explained: set[SubjectKey] = set()
        for demand in self.outline.demands:
            records = [self._records[key] for key in demand.subjects if key not in self._elsewhere]
            is_elsewhere = bool(demand.subjects) and not records
            is_explained = bool(demand.subjects) and explained.issuperset(demand.subjects)
            if is_elsewhere or is_explained or any(_answers(record, demand) for record in records):
                continue
            explained.update(demand.subjects)
            reasons = (record.first_skip for record in records if record.first_skip)
            reason = next(reasons, "no selected implementation has a case to run")
            yield Gap(f"{demand.if_unmet}: {reason}", filled_by=() if demand.stage else demand.subjects)

    def _empty_comparisons(self) -> Iterator[Gap]:
        if VALUES in self.outline.header.skipped_checks:
            return
        for key, record in self._records.items():
            if not record.executed_cases or record.failed:
                continue
            subject = self.outline.subjects[key]
            if record.was_compared:
                yield from (Gap(f"{key.title}: {reason}") for reason in self._lack_of_evidence(subject, record))
            elif not any(self._records[other].statuses - {"skip"} for other in subject.is_reference_of):
                yield Gap(f"{key.title}: nothing was compared: {_why_not_compared(subject, record)}")

    def _lack_of_evidence(self, subject: SubjectOutline, record: _Record) -> list[str]:
        """Agreeing on NaN, or on leaving a tensor alone, can be right in one case. In every case, it shows nothing."""
        doubts = {output: doubt for output, doubt in record.doubts.items() if doubt is not None}
        if not subject.is_against_peer:
            doubts = {output: doubt for output, doubt in doubts.items() if doubt is not Doubt.UNCHANGED}
        all_in_doubt = len(doubts) == len(record.doubts)
        if record.executed_cases < _MANY_CASES and (self._is_narrowed or self.outline.header.shard):
            is_telling = subject.is_against_peer and all_in_doubt and Doubt.ALL_NAN in doubts.values()
            doubts = doubts if is_telling else {}
        elif not all_in_doubt:
            decisive = [Doubt.ALL_NAN] if subject.op_has_reference else [Doubt.ALL_NAN, Doubt.UNCHANGED]
            doubts = {output: doubt for output, doubt in doubts.items() if doubt in decisive}
        return [f"nothing was compared: in every case, {output} {doubt.value}" for output, doubt in doubts.items()]


def _answers(record: _Record, demand: Demand) -> bool:
    """A failure or an error is an answer too, and has a message of its own."""
    if not record.statuses.isdisjoint({"fail", "error"}):
        return True
    return demand.stage in record.stages if demand.stage else record.executed_cases > 0


def _why_not_compared(subject: SubjectOutline, record: _Record) -> str:
    if subject.is_reference_of:
        return f"it is the reference of {_listed(subject.is_reference_of)}, which ran no kernel"
    if subject.is_against_peer or record.first_skip is None:
        return "it changed no argument, and returned nothing of its own"
    return f"{record.first_skip}; name a second target"


def _listed(subjects: Sequence[SubjectKey]) -> str:
    more = f" and {len(subjects) - _MOST_NAMES:,} more" if len(subjects) > _MOST_NAMES else ""
    return ", ".join(key.title for key in subjects[:_MOST_NAMES]) + more
