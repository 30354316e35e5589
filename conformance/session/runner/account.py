"""Comparing the results of one plan with what it needs. A run is complete when everything planned has a verdict."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum

from conformance.files.results import Gap, Run, SourceLines, Timing, merged_lines
from conformance.judge.checks.finding import NotCompared
from conformance.session.planning.demands import Demand
from conformance.session.runner.entry import (
    BENCH_OPTION,
    GIANT_OPTION,
    SANITIZE_OPTION,
    Entry,
    Outline,
    Slot,
    SubjectOutline,
)
from conformance.session.runner.starvation import starvation
from conformance.session.runner.steps import Front
from conformance.spec.case import GIANT, GIANT_POOL
from conformance.spec.kind import Kind
from conformance.spec.result import BOUNDS, RACES, VALUES, Result, SubjectKey
from conformance.spec.target import Device
from conformance.spec.text import counted, listed
from conformance.workers.serving.environment import describe_environment

# In fewer cases than this, an output may well be NaN or unchanged by chance.
_MANY_CASES = 8
_NOTHING_VARIED = (
    "every case has the example's own inputs, as nothing is left to vary. Keep less, or give more examples with "
    "vary=False. If the inputs have a rule that no domain states, declare the op with an `inputs` function."
)
_NO_LAUNCH = (
    "it launched no kernel in any case, so only host code was tested. "
    "If it chooses by the place, let it ask `is_cpu`, `is_gpu` or `is_xpu`. Name an op with no kernel as FILE.cc:NAME."
)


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
    checks: set[str] = field(default_factory=set)
    stages: set[str | None] = field(default_factory=set)
    compared: set[str] = field(default_factory=set)  # cases
    digests: set[str | None] = field(default_factory=set)  # of those cases' inputs
    first_skip: str | None = None
    skips: dict[str, str] = field(default_factory=dict)  # by case that did not run, the reason
    refused: set[str] = field(default_factory=set)  # of those cases
    shortfalls: Counter[str] = field(default_factory=Counter)
    without_verdict: Counter[str] = field(default_factory=Counter)  # by reason
    was_given_up: bool = False
    doubts: dict[str, NotCompared | None] = field(default_factory=dict)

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
        self.shortfalls.update(entry.shortfalls)
        if any(result.executed for result in entry.results):
            self.executed_cases += 1
        elif entry.results:
            self.skips[entry.slot.case] = entry.results[0].message or ""
            self.refused |= {entry.slot.case} if entry.results[0].kind == Kind.REFUSED else set()
        for result in filter(None, (entry.obstacle, *entry.results)):
            self.statuses.add(result.status)
            if result.executed:
                self.stages.add(result.stage)
                self.checks.add(result.check)
                if result.check == VALUES:
                    self.compared.add(entry.slot.case)
                    self.digests.add(result.digest)
            elif self.first_skip is None:
                self.first_skip = result.message
        for output, doubt in entry.doubts.items():
            if doubt is None or self.doubts.get(output, NotCompared.EMPTY) is NotCompared.EMPTY:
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
        self._coverage: dict[str, list[SourceLines]] = {}  # by op
        self._timings: list[Timing] = []
        self._not_timed: list[str] = []

    @property
    def has_work(self) -> bool:
        return self._planned.total() > 0

    @property
    def has_failure(self) -> bool:
        return any("fail" in record.statuses for record in self._records.values())

    def add(self, entry: Entry) -> None:
        self._records[entry.slot.subject].add(entry)
        # A new dict, because the checkpoint's thread may be reading the old one.
        self._devices = {**self._devices, **entry.devices}
        for op in {each.op for each in entry.coverage}:
            news = (each for each in entry.coverage if each.op == op)
            self._coverage[op] = merged_lines([*self._coverage.get(op, ()), *news])
        self._timings += entry.timings
        self._not_timed += [f"{entry.slot.subject.title} is not timed, as {entry.why_not_timed}"] * bool(
            entry.why_not_timed
        )
        self._waiting.pop(entry.slot, None)

    def strike(self, slot: Slot, unplanned_reason: str | None) -> None:
        """Take a case that the user skipped out of the plan.

        With a reason, it leaves a gap unless all of its subject's cases go too.
        """
        if unplanned_reason is not None:
            self._records[slot.subject].without_verdict[unplanned_reason] += 1
        self._waiting.pop(slot, None)
        self._planned[slot.subject] -= 1
        self._is_narrowed = True
        if not self._planned[slot.subject]:
            self._elsewhere.add(slot.subject)

    def note_on(self, subject: SubjectKey) -> Result | None:
        """The one result that is about the subject as a whole."""
        return self._records[subject].obstacle or self.outline.subjects[subject].limits

    def notices(self) -> Iterator[str]:
        """Yield the remarks that leave no gap. An unchanged output is one, as few inputs may change it."""
        for key, record in self._records.items():
            unwritten = [output for output, doubt in record.doubts.items() if doubt is NotCompared.UNCHANGED]
            if unwritten and self._has_many_cases(record) and not record.failed:
                yield f"No case of {key.op} changes {listed(unwritten)}, so a kernel need not write there to pass."
        for key, messages in self._empty_comparisons().items():
            if messages and self._is_excused(key):
                yield from messages
        yield from (f"{each}." for each in self._not_timed)

    def run_so_far(self) -> Run:
        return replace(self.outline.header, complete=False, environment=describe_environment(self._devices))

    def finished_run(self, ending: Ending) -> Run:
        gaps = [*self._cases_that_never_ran(ending), *self._cases_without_verdict()]
        complete = ending is not Ending.INTERRUPTED and all(gap.after_failure for gap in gaps)
        if not self._waiting and ending is Ending.FINISHED:
            messages = [*self.outline.shortfalls, *self._shortfalls(), *self._empty_comparisons_of_users()]
            gaps += [*self._unmet_demands(), *(Gap(message, is_inconclusive=True) for message in messages)]
        used, idle = self._used_options(), dict(self.outline.header.idle_options)
        if reason := next((each.skips[GIANT] for each in self._records.values() if GIANT in each.skips), None):
            idle[GIANT_OPTION] = reason
        if self._not_timed:
            idle[BENCH_OPTION] = self._not_timed[0]
        is_a_shard = self.outline.header.shard is not None
        doubted = self._doubts_of_a_shard() if is_a_shard else {}
        return replace(
            self.run_so_far(),
            timings=self._timings,
            complete=complete,
            narrowed=self._is_narrowed or ending is Ending.AFTER_FAILURE or any(gap.after_failure for gap in gaps),
            unavailable=[
                key for key, each in self._records.items() if each.without_verdict and not each.executed_cases
            ],
            gaps=gaps,
            coverage=[each for _, of_op in sorted(self._coverage.items()) for each in of_op],
            used_options=[option for option in idle if option in used],
            idle_options={option: why for option, why in idle.items() if option not in used},
            doubts=list(doubted),
            doubted=doubted,
            absent=[key for key, each in self._records.items() if is_a_shard and not each.executed_cases],
        )

    def _cases_that_never_ran(self, ending: Ending) -> Iterator[Gap]:
        if self._waiting:
            subjects = list(dict.fromkeys(slot.subject for slot in self._waiting))
            share = f"{len(self._waiting):,} of {counted(self._planned.total(), 'planned case')}"
            message = f"{share} did not run, as {ending.value}: {_titles(subjects)}"
            yield Gap(message, after_failure=ending is Ending.AFTER_FAILURE)

    def _cases_without_verdict(self) -> Iterator[Gap]:
        """Yield a gap for the cases that got no verdict, although their subject ran others or was given up.

        Any other subject that ran nothing is unavailable.
        """
        for key, record in self._records.items():
            if record.executed_cases or record.was_given_up:
                for reason, count in record.without_verdict.items():
                    after_failure = record.was_given_up and "fail" in record.statuses
                    yield Gap(
                        f"{key.title} has no verdict on {counted(count, 'case')}: {reason}",
                        after_failure,
                        is_inconclusive=True,
                    )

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
            yield Gap(
                f"{demand.if_unmet}: {reason}", filled_by=() if demand.stage else demand.subjects, is_inconclusive=True
            )

    def _used_options(self) -> set[str]:
        used = {GIANT_OPTION for record in self._records.values() if record.compared & {GIANT, GIANT_POOL}}
        used |= {BENCH_OPTION} if self._timings else set()
        sanitized = (record for key, record in self._records.items() if self.outline.subjects[key].is_sanitized)
        return used | {SANITIZE_OPTION for record in sanitized if record.executed_cases}

    def _shortfalls(self) -> Iterator[str]:
        for key, record in self._records.items():
            for shortfall, count in record.shortfalls.items():
                yield f"{key.title} ({counted(count, 'case')}): {shortfall}"
            watching = {BOUNDS, RACES}.difference(self.outline.header.skipped_checks)
            is_idle = watching and record.executed_cases and watching.isdisjoint(record.checks) and not record.failed
            if is_idle and self.outline.subjects[key].is_emulated:
                yield f"{key.title}: {_NO_LAUNCH}"
            steps = self.outline.subjects[key].steps
            if steps and not (record.shortfalls or record.failed or record.without_verdict):
                is_whole = not (self._is_narrowed or self.outline.header.shard)
                starved = list(starvation(steps, record.compared, record.skips, is_whole, record.refused))
                if not starved and is_whole and steps.front is Front.CHECK and len(record.digests) == 1:
                    starved = [_NOTHING_VARIED]
                yield from (f"{key.title}: {each}" for each in starved)

    def _empty_comparisons_of_users(self) -> Iterator[str]:
        for key, messages in self._empty_comparisons().items():
            if messages and not self._is_excused(key):
                yield from messages

    def _empty_comparisons(self) -> dict[SubjectKey, list[str]]:
        if VALUES in self.outline.header.skipped_checks:
            return {}
        found: dict[SubjectKey, list[str]] = {}
        for key, record in self._records.items():
            subject = self.outline.subjects[key]
            is_of_use = any(self._records[other].statuses - {"skip"} for other in subject.is_reference_of)
            if record.executed_cases and not (record.compared or record.failed or is_of_use):
                found[key] = [f"{key.title}: nothing was compared: {_why_not_compared(subject, record)}"]
            found.setdefault(key, []).extend(message for _, message in self._doubts_about(key, over_many_cases=False))
        return found

    def _is_excused(self, key: SubjectKey) -> bool:
        """Return whether the subject may compare nothing.

        Some of a framework's own ops give nothing to compare. It is enough that others on that target do.
        """
        others = (each for other, each in self._records.items() if other.op != key.op and other.target == key.target)
        return self.outline.subjects[key].is_built_in and any(None in each.doubts.values() for each in others)

    def _doubts_of_a_shard(self) -> dict[str, tuple[SubjectKey, str]]:
        return {
            message: (key, output)
            for key in self._records
            if not self._is_excused(key)
            for output, message in self._doubts_about(key, over_many_cases=True)
        }

    def _doubts_about(self, key: SubjectKey, over_many_cases: bool) -> Iterator[tuple[str, str]]:
        """Yield each output that no case really compared, with a message.

        `over_many_cases` judges a few cases as if they were many, for the merge of shards to decide.
        """
        record = self._records[key]
        has_many = over_many_cases or self._has_many_cases(record)
        doubts = {} if record.failed else _decisive(self.outline.subjects[key], record, has_many)
        for output, doubt in doubts.items():
            remedy = ". Give it a Tolerance of its own" if doubt in (NotCompared.WEAK, NotCompared.FAINT) else ""
            yield output, f"{key.title}: nothing was compared: in every case, {output} {doubt.value}{remedy}"

    def _has_many_cases(self, record: _Record) -> bool:
        return record.executed_cases >= _MANY_CASES or not (self._is_narrowed or self.outline.header.shard)


def _decisive(subject: SubjectOutline, record: _Record, has_many_cases: bool) -> dict[str, NotCompared]:
    """Return, by output, the doubts that make the subject inconclusive.

    Agreeing on NaN, or on leaving a tensor alone, can be right in one case. In every case, it shows nothing.
    """
    doubts = {output: doubt for output, doubt in record.doubts.items() if doubt is not None}
    if subject.is_lone_rank:
        doubts = {output: doubt for output, doubt in doubts.items() if doubt is not NotCompared.UNCHANGED}
    all_in_doubt = len(doubts) == len(record.doubts)
    if not has_many_cases:
        return doubts if subject.is_against_peer and all_in_doubt and NotCompared.NOT_FINITE in doubts.values() else {}
    if all_in_doubt:
        return doubts
    if subject.is_built_in:
        return {}
    kinds = [
        NotCompared.NOT_FINITE,
        NotCompared.WEAK,
        NotCompared.FAINT,
        *([] if subject.op_has_reference else [NotCompared.UNCHANGED]),
    ]
    return {output: doubt for output, doubt in doubts.items() if doubt in kinds}


def _answers(record: _Record, demand: Demand) -> bool:
    """Return whether the record meets the demand. A failure or an error does too, and has a message of its own."""
    if not record.statuses.isdisjoint({"fail", "error"}):
        return True
    return demand.stage in record.stages if demand.stage else record.executed_cases > 0


def _why_not_compared(subject: SubjectOutline, record: _Record) -> str:
    if subject.is_reference_of:
        return f"it is the reference of {_titles(subject.is_reference_of)}, which ran no kernel"
    if subject.is_against_peer or record.first_skip is None:
        return "it changed no argument, and returned nothing of its own"
    return f"{record.first_skip}; name a second target"


def _titles(subjects: Sequence[SubjectKey]) -> str:
    return listed([key.title for key in subjects], most=3)
