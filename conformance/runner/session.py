"""Running one case on one subject. Every front goes through `Session.run`."""

import re
import textwrap
import time
from collections import defaultdict
from dataclasses import dataclass, replace

from conformance.checks.finding import Evidence, Finding
from conformance.checks.table import run_checks
from conformance.execution.direct import Step
from conformance.execution.executors import Executors, cannot_be_the_reference
from conformance.execution.pool import Pool
from conformance.inputs.probing import kind_of, may_be_refused
from conformance.model.call import Outcome
from conformance.model.case import EXTREME, Case
from conformance.model.errors import BrokenReference, DeviceLost, Unavailable, UsageError, Withdrawn
from conformance.model.result import (
    AVAILABLE,
    BREAKDOWNS,
    CRASH,
    DEFINITION,
    EXCEPTION,
    REPEAT,
    TIMEOUT,
    VALUES,
    Result,
)
from conformance.model.text import first_line
from conformance.oracles.choice import Oracles, first_look
from conformance.oracles.kinds import Oracle
from conformance.oracles.looks import Look, are_clear_passes, are_near_misses
from conformance.oracles.truth_estimates import CAPTURED_OUTPUTS
from conformance.planning.request import Request
from conformance.planning.subject import OtherSubject, Subject
from conformance.planning.trial import Trial
from conformance.runner.entry import Entry, Slot
from conformance.runner.giant import require_enough_memory
from conformance.runner.known import KnownFailures
from conformance.runner.labels import Judgement, labelled, portable
from conformance.runner.trials import Trials
from conformance.runner.varying.trials import is_varied
from conformance.runner.varying.words import REFUSED

_HOPELESS_SECONDS = 300.0
_MOST_WORDS_OF_A_REFUSAL = 160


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
    def __init__(self, request: Request, pool: Pool) -> None:
        self.request, self.settings = request, request.settings
        self.executors = Executors(pool, self.settings)
        self.oracles = Oracles(self.executors, self.settings)
        self._known = KnownFailures(self.settings.known_failures)
        self.trials = Trials(pool, self.oracles, self.settings)
        self._obstacles: dict[Subject, Result | None] = {}
        self._streaks: defaultdict[Subject, _Streak] = defaultdict(_Streak)

    def run(self, subject: Subject, case: Case) -> Entry:
        entry = self._run(subject, case)
        return replace(entry, devices=dict(self.executors.pool.devices))

    def _run(self, subject: Subject, case: Case) -> Entry:
        slot, streak = Slot(subject.key, case.id), self._streaks[subject]

        def only(check: str, status: str, reason: object) -> list[Result]:
            return [subject.result(check, status, portable(self.request, str(reason)), case.id)]

        if obstacle := self.obstacle(subject):
            return Entry(slot, obstacle=obstacle)
        if streak.is_hopeless(self.settings.patience):
            reason = f"not run, after {streak.length} crashes, hangs or device errors in a row"
            return Entry(slot, only(AVAILABLE, "skip", reason), why_no_verdict=reason, was_given_up=True)
        started = time.monotonic()
        try:
            trial = (
                self._probe_trial(subject, case) if may_be_refused(subject.op, case) else self.trials.of(subject, case)
            )
            judgement = self.judge(subject, trial)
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
        return Entry(slot, results, doubts={finding.output or "": finding.doubt for finding in passes})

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
        """The op does not promise such a case, so its own code may not take it either."""
        try:
            trial = self.trials.of(subject, case)
            self.oracles.consult(subject, trial).require_answer()
        except UsageError:
            raise Unavailable(
                f"{kind_of(case)} inputs were dropped, as the op's reference or `inputs` raises"
            ) from None
        return trial

    def judge(self, subject: Subject, trial: Trial) -> Judgement:
        """For each step: ask the oracle, make the calls, and put the checks to what came of them."""
        findings: list[Finding] = []
        for step in self.executors.of(subject).steps(trial, self.trials.make_ahead):
            oracle = self.oracles.consult(step.subject, step.trial)
            outcome = step.run()
            require_enough_memory(step.trial, outcome)
            found = self._settled(trial, step, outcome, oracle)
            findings += [_as_part_of(trial, step, finding) for finding in found]
            is_wrong = any(each.status == "fail" and each.check in (VALUES, *BREAKDOWNS) for each in found)
            if is_wrong or any(seen.problems for of_rank in outcome.observations.values() for seen in of_rank):
                findings += [
                    Finding(VALUES, "skip", later.output, later.rank, later.reason, stage=later.stage)
                    for later in step.if_failed()
                ]
                break
        if may_be_refused(trial.op, trial.case) or is_varied(trial.op, trial.case):
            findings = [_as_refusal(trial, finding) if finding.check == EXCEPTION else finding for finding in findings]
        if oracle.name == CAPTURED_OUTPUTS:
            findings = [each._replace(source=oracle.name) if each.check == VALUES else each for each in findings]
        return Judgement(findings, oracle.name)

    def _settled(self, trial: Trial, step: Step, outcome: Outcome, oracle: Oracle) -> list[Finding]:
        """Calibration goes only as far as the verdict needs."""
        found = self._check(step, outcome, oracle)
        if first_look(step.trial.op) is Look.GLANCE and not _values_clearly_pass(found):
            found = self._check(step, outcome, oracle.at(Look.USUAL))
        shares = [each.share for each in found if each.status == "fail"]
        may_jump = is_varied(trial.op, trial.case) and EXTREME in trial.case.tags and any(shares)
        if may_jump or are_near_misses(shares):
            found = self._check(step, outcome, oracle.at(Look.CLOSER))
        return found

    def _check(self, step: Step, outcome: Outcome, oracle: Oracle) -> list[Finding]:
        skipped = {*self.settings.skipped_checks, *step.blind_checks}
        expectations = oracle.expectations(outcome) if outcome.finished_calls and VALUES not in skipped else []
        return run_checks(Evidence(step.trial, outcome, expectations), skipped)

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


def _values_clearly_pass(findings: list[Finding]) -> bool:
    of_values = [each for each in findings if each.check in (VALUES, REPEAT)]
    return all(each.status != "fail" for each in of_values) and are_clear_passes(each.share for each in of_values)


def _as_part_of(trial: Trial, step: Step, finding: Finding) -> Finding:
    """A stage's finding, in terms of the whole graph's ranks and calls."""
    if step.trial is trial:
        return finding
    input_set = step.trial.calls[min(finding.call, len(step.trial.calls) - 1)].input_set
    call = next((number for number, planned in enumerate(trial.calls) if planned.input_set == input_set), 0)
    return finding._replace(rank=finding.rank + step.rank, call=call, stage=step.stage or finding.stage)


def _as_refusal(trial: Trial, raised: Finding) -> Finding:
    """Only the error's type is kept. Its words often hold the case's sizes, and refusals are counted together."""
    if is_varied(trial.op, trial.case):
        words = re.sub(r"(?<!float)(?<!int)(?<!\d)\d+", "#", first_line(raised.message).partition(" raised ")[2])
        words = textwrap.shorten(words, _MOST_WORDS_OF_A_REFUSAL, placeholder=" ...")
        return Finding(AVAILABLE, "skip", message=f"{REFUSED} with {words}")
    error = first_line(raised.message).partition(" raised ")[2].partition(":")[0]
    return Finding(AVAILABLE, "skip", message=f"it refuses {kind_of(trial.case)} inputs with {error}")


def _costs_a_worker(subject: Subject, result: Result) -> bool:
    is_device_error = result.check == EXCEPTION and result.status == "fail" and not subject.target.is_host
    return result.check in (CRASH, TIMEOUT) or is_device_error
