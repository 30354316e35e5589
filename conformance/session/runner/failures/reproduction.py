"""Making a failure happen again, as small as it will go and with only the earlier calls that it needs."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from conformance.judge.checks.finding import Finding
from conformance.session.planning.schedule import space_of
from conformance.session.planning.subject import Subject
from conformance.session.planning.trial import Trial, with_repeats
from conformance.session.runner.failures.causes import Failure, symptom
from conformance.session.runner.failures.fewer_slots import with_fewer_slots
from conformance.session.runner.failures.shrink import Shrinker
from conformance.session.runner.session import Session
from conformance.session.runner.vetter import Vetter
from conformance.spec.call import Arguments, Call, Purpose
from conformance.spec.case import GIANT, GIVEN, Case
from conformance.spec.errors import DeviceLost, Unavailable, UsageError
from conformance.spec.kind import Kind
from conformance.spec.result import TIMEOUT

_NEEDS_CALLS = "The same inputs pass as a first call, as if the kernel keeps something from an earlier one."
_NEEDS_CASES = "It passes in a new worker and fails after other cases, as if the kernel keeps something from them."
_NOT_AGAIN = "It did not happen again in a new worker, so the bundle may not show it."


@dataclass(frozen=True)
class Reproduction:
    trial: Trial
    finding: Finding  # with no message, where only the first failure's result is left of it
    note: str | None = None
    whole: Finding | None = None  # where a program's call was shrunk, what the call itself gave

    @property
    def call(self) -> Call:
        """The call that failed. A failure among the added repeats counts as one of the call that they repeat."""
        return self.trial.calls[min(self.finding.call, len(self.trial.calls) - 1)]


class Reproducer:
    """Makes one failure happen again. `history` holds the cases that the subject ran, in order."""

    def __init__(self, session: Session, subject: Subject, failure: Failure, history: Sequence[Case]) -> None:
        self._session, self._subject, self._failure, self._history = session, subject, failure, history
        self._findings: dict[str, Finding] = {}

    def reproduce(self, seconds: float) -> Reproduction:
        result, case, settings = self._failure.result, self._failure.case, self._session.settings
        recorded = Finding(result.check, "fail", result.output, kind=Kind(result.kind), error_type=result.error_type)
        # Each try of a hang costs a whole timeout.
        cost = settings.timeout if result.check == TIMEOUT else 0.0
        if cost > seconds / 2 or GIANT in case.tags:
            return Reproduction(self._trial(case), recorded)
        deadline = time.monotonic() + seconds - cost
        if case.path is None and GIVEN not in case.tags:
            case = Shrinker(space_of(self._subject, settings), self._fails, deadline).shrink(case)
        if case.id not in self._findings:
            self._fails(case)
        for trial, note in self._sequences(case):
            # A replay starts in a new worker, so only a new worker shows which earlier calls the failure needs.
            self._session.executors.of(self._subject).restart()
            if finding := self._same_failure(replace(trial, calls=with_repeats(trial.calls, trial.inputs))):
                # With its later calls, the whole case can tell more about a failure of its first.
                whole = self._findings.get(case.id)
                is_same_call = whole is not None and whole.call == finding.call == 0 and trial.case is case
                found = Reproduction(
                    trial, whole if whole and is_same_call else finding, note if finding.call else None
                )
                return self._with_fewer_slots(found, deadline) if self._subject.op.captured_as(case) else found
        return Reproduction(self._trial(case), self._findings.get(case.id, recorded), _NOT_AGAIN)

    def _with_fewer_slots(self, found: Reproduction, deadline: float) -> Reproduction:
        if found.finding.call or found.finding.contradicts_capture or not found.trial.inputs[0].is_example:
            return found
        vetter = Vetter(self._subject, self._session.executors.pool, self._session.settings.timeout)
        smaller = with_fewer_slots(found.trial, vetter, lambda trial: bool(self._same_failure(trial)), deadline)
        if smaller is None or (finding := self._same_failure(smaller[0])) is None:
            return found
        return Reproduction(smaller[0], finding, smaller[1], whole=found.finding)

    def fails_on(self, case: Case, sets: Sequence[Arguments]) -> bool:
        try:
            return self._same_failure(self._session.trials.with_inputs(self._subject, case, sets)) is not None
        except (UsageError, Unavailable):
            return False

    def _trial(self, case: Case) -> Trial:
        return self._session.trials.of(self._subject, case)

    def _fails(self, case: Case) -> bool:
        try:
            finding = self._matching(self._session.judged(self._subject, case)[1].findings)
        except (UsageError, Unavailable, DeviceLost):
            return False
        # Wrong numbers and NaN are two faults, more often than not, and shrinking must not slide between them.
        if finding is None or (finding.kind == Kind.NOT_FINITE) != (self._failure.result.kind == Kind.NOT_FINITE):
            return False
        self._findings[case.id] = finding
        return True

    def _same_failure(self, trial: Trial) -> Finding | None:
        try:
            return self._matching(self._session.judge(self._subject, trial).findings)
        except (Unavailable, UsageError, DeviceLost):
            return None

    def _matching(self, findings: Sequence[Finding]) -> Finding | None:
        wanted = symptom(self._failure.result), self._failure.result.output
        same = (each for each in findings if each.status == "fail" and (symptom(each), each.output) == wanted)
        return min(same, key=lambda finding: finding.call, default=None)

    def _sequences(self, shrunk: Case) -> Iterator[tuple[Trial, str | None]]:
        """Sequences that may show the failure, the shortest first, each with a note to give if it does."""
        trial, original = self._trial(shrunk), self._failure.case
        if finding := self._findings.get(shrunk.id):
            yield _joined([(trial, [replace(trial.calls[finding.call], purpose=Purpose.FIRST)])]), None
            if finding.call:
                yield _joined([(trial, trial.calls[: finding.call + 1])]), _NEEDS_CALLS
        yield trial, _NEEDS_CALLS if finding else None
        if shrunk is not original:
            trial = self._trial(original)
            yield trial, None
        earlier = self._history[: self._history.index(original)]
        if earlier and not self._subject.is_staged and original.path is None:
            first_and_last = [earlier[0], earlier[-1]] if len(earlier) > 1 else earlier
            before = [self._trial(case) for case in first_and_last]
            yield _joined([*((other, other.calls[:1]) for other in before), (trial, trial.calls)]), _NEEDS_CASES


def _joined(parts: Sequence[tuple[Trial, Sequence[Call]]]) -> Trial:
    """One trial that makes some calls of several in turn, and holds only the inputs that they use."""
    used = list(dict.fromkeys(trial.inputs[call.input_set] for trial, calls in parts for call in calls))
    joined = [
        replace(call, input_set=used.index(trial.inputs[call.input_set])) for trial, calls in parts for call in calls
    ]
    last_trial, _ = parts[-1]
    return replace(last_trial, inputs=used, calls=joined, sum_length=max(trial.sum_length for trial, _ in parts))
