"""Running one case on one subject. Every front goes through `Session.run`."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from conformance.cases.probing import kind_of
from conformance.judge.checks.finding import Finding, with_failures
from conformance.judge.checks.judge import judge
from conformance.judge.checks.sharing import check_sharing
from conformance.judge.oracles.choice import Oracles
from conformance.session.planning.request import Request
from conformance.session.planning.subject import OtherSubject, Subject
from conformance.session.planning.trial import Trial
from conformance.session.runner.entry import Entry, Slot
from conformance.session.runner.giant import require_enough_memory
from conformance.session.runner.known import KnownFailures
from conformance.session.runner.labels import Judgement, labelled, portable
from conformance.session.runner.reach.coverage import Coverage
from conformance.session.runner.reach.search import Search
from conformance.session.runner.steps import front_of, how_to_narrow
from conformance.session.runner.trials import Trials
from conformance.spec.call import Call, Outcome, Purpose
from conformance.spec.case import GIVEN, OFFSET, SEARCH, STRIDED, Case
from conformance.spec.errors import (
    BrokenReference,
    DeviceLost,
    HungReference,
    KilledReference,
    ReferenceCrashed,
    Rejected,
    Unavailable,
    UsageError,
    Withdrawn,
)
from conformance.spec.kind import Kind
from conformance.spec.result import (
    AVAILABLE,
    BREAKDOWNS,
    CRASH,
    DEFINITION,
    EXCEPTION,
    MEMORY_CHECKS,
    TIMEOUT,
    VALUES,
    Result,
)
from conformance.spec.text import first_line
from conformance.workers.execution.direct import CallSequence
from conformance.workers.execution.executors import Executors, cannot_be_the_reference
from conformance.workers.execution.pool import Pool

_HOPELESS_SECONDS = 300.0
_STALE_OR_INVALID = (
    "it fails on the new data of its second call. Only a new worker can tell whether it keeps an old result or that "
    "data is not valid, and this run has no workers."
)


@dataclass
class _Streak:
    """A subject's latest breakdowns in a row. Each costs a new worker or a whole timeout."""

    length: int = 0
    seconds: float = 0.0
    ever_finished: bool = False

    def add(self, broke_down: bool, seconds: float) -> None:
        if broke_down:
            self.length, self.seconds = self.length + 1, self.seconds + seconds
        else:
            self.length, self.seconds, self.ever_finished = 0, 0.0, True

    def is_hopeless(self, patience: int) -> bool:
        return self.length >= patience and (self.seconds > _HOPELESS_SECONDS or not self.ever_finished)


class Session:
    """Runs the cases of one request. `planned` gives the cases of a subject, which only a search needs."""

    def __init__(
        self, request: Request, pool: Pool, planned: Callable[[Subject], Sequence[Case]] = lambda _: ()
    ) -> None:
        self.request, self.settings = request, request.settings
        self.coverage = Coverage(self.settings.coverage, request.portable)
        self.executors = Executors(pool, self.settings, self.coverage, lambda: self.trials.make_ahead())
        self.oracles = Oracles(self.executors, self.settings)
        self._known = KnownFailures(self.settings.known_failures)
        self.trials = Trials(pool, self.oracles, self.settings)
        self._obstacles: dict[Subject, Result | None] = {}
        self._streaks: defaultdict[Subject, _Streak] = defaultdict(_Streak)
        self._search = Search(self, planned)
        self._has_failed: set[Subject] = set()
        #: By subject, the ids of the cases that it was given.
        self.tried: defaultdict[Subject, set[str]] = defaultdict(set)

    def run(self, subject: Subject, case: Case) -> Entry:
        self.tried[subject].add(case.id)
        if SEARCH not in case.tags:
            entry = self.verdicts(subject, case)
        elif (obstacle := self.obstacle(subject)) or subject in self._has_failed:
            entry = Entry(Slot(subject.key, case.id), obstacle=obstacle)
        else:
            entry = self._search.run(subject)
        if any(result.status not in ("pass", "skip") for result in entry.results):
            self._has_failed.add(subject)
        return replace(entry, devices=dict(self.executors.pool.devices), coverage=self.coverage.news())

    def verdicts(self, subject: Subject, case: Case) -> Entry:
        slot, streak = Slot(subject.key, case.id), self._streaks[subject]

        def only(check: str, status: str, reason: object) -> list[Result]:
            result = subject.result(check, status, portable(self.request, str(reason)), case.id)
            return [result._replace(kind=Kind.REJECTED.value) if isinstance(reason, Rejected) else result]

        if obstacle := self.obstacle(subject):
            return Entry(slot, obstacle=obstacle)
        if streak.is_hopeless(self.settings.patience):
            reason = f"not run, after {streak.length} crashes, hangs or device errors in a row"
            return Entry(slot, only(AVAILABLE, "skip", reason), why_no_verdict=reason, was_given_up=True)
        started, shortfalls = time.monotonic(), list[str]()
        try:
            with self.coverage.of(case):
                trial, judgement = self.judged(subject, case)
            if self._fails_on_our_data_alone(subject, trial, judgement):
                self.trials.leave_out_new_data(subject, case)
                shortfalls = [_STALE_OR_INVALID] if self.settings.in_process else []
                trial = self.trials.of(subject, case)
                judgement = self.judge(subject, trial)
        except ReferenceCrashed as error:
            return Entry(
                slot, only(AVAILABLE, "skip", error), shortfalls=[f"{error}. {how_to_narrow(front_of(subject.op))}"]
            )
        except Withdrawn as error:
            return Entry(slot, only(AVAILABLE, "skip", error), why_no_verdict=str(error))
        except Unavailable as error:
            return Entry(slot, only(AVAILABLE, "skip", error))
        except DeviceLost as error:
            return Entry(slot, only(AVAILABLE, "error", error))
        except UsageError as error:
            if isinstance(error, BrokenReference):
                streak.add(broke_down=True, seconds=time.monotonic() - started)
            return Entry(slot, only(DEFINITION, "error", error))
        seconds = time.monotonic() - started
        results = list(map(self._known.excused, labelled(self.request, subject, trial, judgement, seconds)))
        streak.add(any(_costs_a_worker(subject, result) for result in results), seconds)
        passes = [
            each for each in judgement.findings if (each.check, each.status, each.stage) == (VALUES, "pass", None)
        ]
        # With ranks, one rank that leaves no doubt is enough, so those are put last.
        passes.sort(key=lambda finding: finding.doubt is None)
        doubts = {finding.output or "": finding.doubt for finding in passes}
        return Entry(slot, results, doubts=doubts, shortfalls=[*shortfalls, *_undeclared_open_outputs(trial)])

    def judged(self, subject: Subject, case: Case) -> tuple[Trial, Judgement]:
        """Return the case's trial and its judgement. After a failure, the inputs are vetted more closely.

        Raises `Rejected` for a case that is not promised, and whose inputs are not valid or are ambiguous.
        """
        # The reference never sees a layout, so only other values can be too much for it.
        has_odd_values = not case.promised and kind_of(case) not in (None, STRIDED, OFFSET)
        trial = self._probe_trial(subject, case) if has_odd_values else self.trials.of(subject, case)
        try:
            judgement = self.judge(subject, trial)
        except UsageError as error:
            if self.trials.is_routine(subject, case):
                self.trials.never_routine.add(subject)
                return self.judged(subject, case)
            # A hang or a lack of memory may be the machine's fault, and a kernel's crash shows no rule of the op.
            inconclusive = BrokenReference if subject.vetting_kernel else (HungReference, KilledReference)
            if isinstance(error, inconclusive) or not subject.op.is_a_step(case):
                raise
            # It has taken the valid call. On this one it may read stray memory, and differ from run to run.
            raise Rejected(f"the reference rejects it, as no limit can be found: {first_line(str(error))}") from None
        if any(each.status == "fail" for each in judgement.findings) and self.trials.vet_thoroughly(subject, case):
            first, trial = trial, self.trials.of(subject, case)
            if len(trial.inputs) < len(first.inputs) or _may_excuse(trial, first):
                judgement = self.judge(subject, trial)
        return trial, judgement

    def _fails_on_our_data_alone(self, subject: Subject, trial: Trial, judgement: Judgement) -> bool:
        """Return whether a given case fails on the data that we added, even as a first call in a new worker.

        Its second call gets other data, only to show a stale result, and that data may break a rule of the op.
        So a failure there counts only if a new worker, which has nothing to keep, passes on the same data.
        """
        calls = [
            trial.calls[min(each.call, len(trial.calls) - 1)] for each in judgement.findings if each.status == "fail"
        ]
        call = next((each for each in calls if each.input_set), None)
        if GIVEN not in trial.case.tags or call is None:
            return False
        self.executors.of(subject).restart()
        alone = replace(trial, inputs=[trial.inputs[call.input_set]], calls=[Call(0, Purpose.FIRST, call.fill)])
        return any(each.status == "fail" for each in self.judge(subject, alone).findings)

    def obstacle(self, subject: Subject) -> Result | None:
        """Load the subject. The result is a skip where it cannot run here, and an error where it is broken."""
        if subject not in self._obstacles:
            self._obstacles[subject] = None
            try:
                self.executors.pool.expect_work_for(subject.op)
                identity = self.executors.of(subject).load()
                if isinstance(subject.expected_from, OtherSubject):
                    self._load_reference(subject.expected_from.subject, subject, identity)
            except Unavailable as error:
                self._obstacles[subject] = subject.result(AVAILABLE, "skip", portable(self.request, str(error)))
            except DeviceLost as error:
                self._obstacles[subject] = subject.result(AVAILABLE, "error", portable(self.request, str(error)))
            except UsageError as error:
                self._obstacles[subject] = subject.result(DEFINITION, "error", portable(self.request, str(error)))
        return self._obstacles[subject]

    def _probe_trial(self, subject: Subject, case: Case) -> Trial:
        """Return the trial of a probe case, or raise `Rejected` if the op's own code does not take it.

        The op does not promise such a case.
        """
        try:
            trial = self.trials.of(subject, case)
            self.oracles.consult(subject, trial).require_answer()
        except UsageError:
            raise Rejected(f"{kind_of(case)} inputs were dropped, as the op's reference or `inputs` raises") from None
        return trial

    def judge(self, subject: Subject, trial: Trial) -> Judgement:
        """For each step: ask the oracle, make the calls, and put the checks to what came of them."""
        findings: list[Finding] = []
        for step in self.executors.of(subject).steps(trial):
            oracle = self.oracles.consult(step.subject, step.trial)
            outcome = step.run()
            require_enough_memory(step.trial, outcome)
            found = judge(step.trial, outcome, oracle, {*self.settings.skipped_checks, *step.blind_checks})
            if VALUES not in self.settings.skipped_checks:
                shared = partial(self.oracles.shared_by_reference, step.subject, step.trial)
                found = with_failures(found, check_sharing(step.trial, outcome, shared))
                found = with_failures(found, self._against_the_capture(step.subject, step.trial, outcome))
            if trial.op.capture and subject.vets_its_own_inputs:
                found = [_unless_its_own_gradient(trial, each) for each in found]
            findings += [_as_part_of(trial, step, finding) for finding in found]
            is_wrong = any(each.status == "fail" and each.check in (VALUES, *BREAKDOWNS) for each in found)
            if is_wrong or any(seen.problems for of_rank in outcome.observations.values() for seen in of_rank):
                findings += [
                    Finding(VALUES, "skip", later.output, later.rank, later.reason, stage=later.stage)
                    for later in step.if_failed()
                ]
                break
        if not trial.case.promised:
            findings = [_as_refusal(finding) if finding.is_on_purpose else finding for finding in findings]
        seen = [each for of_rank in outcome.observations.values() for each in of_rank]
        seconds = [each for observation in seen for each in observation.seconds]
        return Judgement(findings, oracle.provenance.name, seconds, any(each.was_interpreted for each in seen))

    def _against_the_capture(self, subject: Subject, trial: Trial, outcome: Outcome) -> list[Finding]:
        first = outcome.observations[0][:1]
        if not (first and trial.op.capture and (oracle := self.oracles.as_captured(subject, trial, first[0].outputs))):
            return []
        found = judge(trial, Outcome({0: first}), oracle, MEMORY_CHECKS)
        return [each._replace(contradicts_capture=True, source=None) for each in found if each.status == "fail"]

    def _load_reference(self, reference: Subject, subject: Subject, identity: str | None) -> None:
        try:
            if not reference.implementation.runs_on(reference.target):
                raise Unavailable("it is not written for that target; name another with --reference-impl")
            is_same_function = self.executors.of(reference).load() == identity and identity is not None
        except Unavailable as error:
            raise UsageError(cannot_be_the_reference(reference, str(error))) from None
        if is_same_function and (reference.target, reference.mode) == (subject.target, subject.mode):
            names = f"{subject.implementation.name} and its reference {reference.implementation.name}"
            raise UsageError(f"{names} are one function, which would be compared only with itself")


def _may_excuse(vetted: Trial, first: Trial) -> bool:
    """Return whether the reference has shown something new. If not, the failure stands, even if it is a rare one."""
    if GIVEN not in first.case.tags:
        return any(each.ambiguous for each in vetted.inputs)
    outputs, known = ({each.name for each in trial.op.outputs} for trial in (vetted, first))
    inputs = vetted.inputs[0]
    return outputs != known or inputs.is_rejected or inputs.unsteady.keys() != first.inputs[0].unsteady.keys()


def _as_part_of(trial: Trial, step: CallSequence, finding: Finding) -> Finding:
    """A stage's finding, in terms of the whole graph's ranks and calls."""
    if step.trial is trial:
        return finding
    input_set = step.trial.calls[min(finding.call, len(step.trial.calls) - 1)].input_set
    call = next((number for number, planned in enumerate(trial.calls) if planned.input_set == input_set), 0)
    return finding._replace(rank=finding.rank + step.rank, call=call, stage=step.stage or finding.stage)


def _undeclared_open_outputs(trial: Trial) -> Iterator[str]:
    """Yield a message for each output of a user's op that has unwritten or unsteady elements.

    A framework's own op may leave a result open on purpose. Of a user's op, only its declaration can say so.
    """
    op, example = trial.op, trial.op.examples.get(trial.case.id)
    known = {*op.compare, *(example.captured.left_open if example and example.captured else ())}
    for name in dict.fromkeys(name for inputs in trial.inputs for name in inputs.unsteady if name not in known):
        if not op.is_built_in:
            yield (
                f"{name} has elements that are unwritten, or differ from call to call, so those were not compared. "
                "If that is intended, declare the op, and list those elements under `unspecified`."
            )


def _unless_its_own_gradient(trial: Trial, finding: Finding) -> Finding:
    if finding.status != "pass" or all(each.name != finding.output for each in trial.op.gradients):
        return finding
    reason = "a capture holds no gradient, so only a port or another target can be compared with this one's"
    return Finding(finding.check, "skip", finding.output, message=reason)


def _as_refusal(raised: Finding) -> Finding:
    return Finding(AVAILABLE, "skip", kind=Kind.REFUSED, error_type=raised.error_type, error_text=raised.error_text)


def _costs_a_worker(subject: Subject, result: Result) -> bool:
    is_device_error = result.check == EXCEPTION and result.status == "fail" and not subject.target.is_host
    return result.check in (CRASH, TIMEOUT) or is_device_error
