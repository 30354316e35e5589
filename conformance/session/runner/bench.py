"""`--bench`: timing the kernels that passed."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from conformance.backends.paddle_build import FOR_TIMING
from conformance.backends.sanitizers import tool_in
from conformance.cases.probing import kind_of
from conformance.files.results import Timing
from conformance.session.planning.subject import Subject
from conformance.session.planning.trial import Trial, for_timing
from conformance.session.runner.entry import Entry, Slot
from conformance.session.runner.labels import labelled
from conformance.session.runner.progress import Progress
from conformance.session.runner.session import Session
from conformance.spec.case import EXTREME, GIANT, GIVEN, OFFSET, PRODUCTION, STRIDED, Case
from conformance.spec.errors import DeviceLost, Unavailable, UsageError
from conformance.spec.op import Op
from conformance.workers.loading.sources import names_device_source

# The implementations take turns, so that a drift of the machine's speed falls on all of them.
_ROUNDS = 3
_MOST_GIVEN = 5


class Bench:
    """The timing of one run. `passed` has the cases of each subject that has not failed."""

    def __init__(self, session: Session, passed: Mapping[Subject, Collection[Case]]) -> None:
        self._session, self._passed = session, passed
        self._optimised = {each: _optimised(each) if each.is_cpp else each for each in passed}
        self._refused: set[Subject] = set()

    def run(self, progress: Progress) -> Iterator[Entry]:
        by_op: defaultdict[Op, list[Subject]] = defaultdict(list)
        for subject in self._passed:
            if reason := self._why_not(subject):
                yield self._refusal(subject, reason)
            else:
                by_op[subject.op].append(subject)
        for number, (op, subjects) in enumerate(by_op.items()):
            progress(f"timing {op.name}", number, len(by_op))
            ids = {subject: {case.id for case in self._passed[subject]} for subject in subjects}
            for case in _cases_to_time([self._passed[each] for each in subjects]):
                yield from self._timed(case, [each for each in subjects if case.id in ids[each]])

    def _why_not(self, subject: Subject) -> str | None:
        device = self._session.executors.pool.devices.get(str(subject.target))
        reasons = {
            "it runs in an emulator": names_device_source(subject.implementation.source)
            or (device and device.emulated),
            "it runs under a sanitizer": subject.is_sanitized or tool_in(subject.implementation.launcher),
            "our own checks surround each compiled call": subject.mode != "eager",
            "it has stages or ranks": subject.is_staged or subject.op.has_ranks,
            "an optimised build needs a worker": subject.is_cpp and self._session.settings.in_process,
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    def _refusal(self, subject: Subject, reason: str) -> Entry:
        self._refused.add(subject)
        return Entry(Slot(subject.key, "(timing)"), why_not_timed=reason)

    def _timed(self, case: Case, subjects: Sequence[Subject]) -> Iterator[Entry]:
        session, seconds = self._session, {each: list[float]() for each in subjects}
        trials: dict[Trial, Trial] = {}
        for subject in (each for _ in range(_ROUNDS) for each in subjects if each not in self._refused):
            try:
                plain = session.trials.of(subject, case)
                trial = trials.setdefault(plain, for_timing(plain))
                if not seconds[subject] and session.judge(self._optimised[subject], plain).was_interpreted:
                    yield self._refusal(subject, "it runs in an interpreter")
                    continue
                judgement = session.judge(self._optimised[subject], trial)
            except (UsageError, Unavailable, DeviceLost) as error:
                yield self._refusal(subject, str(error))
                continue
            seconds[subject] += judgement.seconds
            results = labelled(session.request, subject, trial, judgement, sum(judgement.seconds))
            if failures := [each for each in results if each.status == "fail"]:
                name, note = f"{case.id},timed", "It failed in a timed call, after it had passed this case."
                failures = [each._replace(case=name, message=f"{each.message}\n{note}") for each in failures]
                self._refused.add(subject)
                yield Entry(Slot(subject.key, name), failures)
        for subject in (each for each in subjects if each not in self._refused):
            low, median, high = np.percentile(seconds[subject], [25, 50, 75]).tolist()
            timing = Timing(*subject.key[:3], case.id, median, high - low, len(seconds[subject]))
            yield Entry(Slot(subject.key, "(timing)"), timings=[timing])


def _optimised(subject: Subject) -> Subject:
    environment = {**subject.implementation.environment, FOR_TIMING: "1"}
    return replace(subject, implementation=replace(subject.implementation, environment=environment))


def _cases_to_time(by_subject: Sequence[Collection[Case]]) -> list[Case]:
    """Return the production cases, the largest given calls, and each dtype's largest case that most subjects have."""
    cases = {case.id: case for own in by_subject for case in own}
    takers = Counter(case.id for own in by_subject for case in own)
    given = {case.work: case for case in reversed(cases.values()) if GIVEN in case.tags or case.path}
    largest = {}
    for case in sorted(filter(_is_plain, cases.values()), key=lambda each: (takers[each.id], each.work)):
        largest[case.params.get("dtype")] = case
    production = [case for case in cases.values() if PRODUCTION in case.tags]
    return [*production, *(given[work] for work in sorted(given)[-_MOST_GIVEN:]), *largest.values()]


def _is_plain(case: Case) -> bool:
    return (
        bool(case.params) and not kind_of(case) and case.tags.isdisjoint({GIANT, PRODUCTION, EXTREME, STRIDED, OFFSET})
    )
