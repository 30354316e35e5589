"""Running one case on one subject. Every front goes through `Session.run`."""

import math
import re
import time
from collections import defaultdict
from dataclasses import dataclass, replace

from conformance.backends.precision import advice
from conformance.checks.finding import Doubt, Evidence, Finding
from conformance.checks.table import run_checks
from conformance.comparison.precision import TF32_SIZE, has_size_of_tf32
from conformance.comparison.verdict import Verdict
from conformance.execution.direct import Step
from conformance.execution.executors import Executors, cannot_be_the_reference
from conformance.execution.pool import Pool
from conformance.inputs.probing import kind_of, may_be_refused
from conformance.model.call import Outcome
from conformance.model.case import EXTREME, GIANT, Case
from conformance.model.dtypes import Array
from conformance.model.errors import BrokenReference, DeviceLost, Unavailable, UsageError, Withdrawn
from conformance.model.op import Op
from conformance.model.result import (
    AVAILABLE,
    BREAKDOWNS,
    CRASH,
    DEFINITION,
    EXCEPTION,
    REPEAT,
    TIMEOUT,
    VALUES,
    WEAK_EVIDENCE,
    Result,
)
from conformance.model.text import first_line
from conformance.oracles.choice import Oracles, first_look
from conformance.oracles.kinds import Oracle
from conformance.oracles.looks import Look, are_clear_passes, are_near_misses
from conformance.oracles.truth_estimates import CAPTURED_OUTPUTS
from conformance.planning.request import Request
from conformance.planning.subject import OtherSubject, Subject
from conformance.planning.trial import Trial, make_trial
from conformance.runner.entry import Entry, Slot
from conformance.runner.giant import giant_trial, require_enough_memory
from conformance.runner.known import KnownFailures
from conformance.runner.varying.referee import Referee
from conformance.runner.varying.trials import inferred_trial, is_varied, origin_of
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


@dataclass(frozen=True)
class Judgement:
    findings: list[Finding]
    expected_from: str


class Session:
    def __init__(self, request: Request, pool: Pool) -> None:
        self.request, self.settings = request, request.settings
        self.executors = Executors(pool, self.settings)
        self.oracles = Oracles(self.executors, self.settings)
        self._known = KnownFailures(self.settings.known_failures)
        self._latest: tuple[tuple[Op, Case], Trial] | None = None
        self._obstacles: dict[Subject, Result | None] = {}
        self._streaks: defaultdict[Subject, _Streak] = defaultdict(_Streak)

    def run(self, subject: Subject, case: Case) -> Entry:
        entry = self._run(subject, case)
        return replace(entry, devices=dict(self.executors.pool.devices))

    def _run(self, subject: Subject, case: Case) -> Entry:
        slot, streak = Slot(subject.key, case.id), self._streaks[subject]

        def only(check: str, status: str, reason: object) -> list[Result]:
            return [subject.result(check, status, self._portable(str(reason)), case.id)]

        if obstacle := self.obstacle(subject):
            return Entry(slot, obstacle=obstacle)
        if streak.is_hopeless(self.settings.patience):
            reason = f"not run, after {streak.length} crashes or hangs in a row"
            return Entry(slot, only(AVAILABLE, "skip", reason), why_no_verdict=reason, was_given_up=True)
        started = time.monotonic()
        try:
            trial = self._probe_trial(subject, case) if may_be_refused(subject.op, case) else self.trial(subject, case)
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
        results = list(map(self._known.excused, self._label(subject, trial, judgement, seconds)))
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
                self._obstacles[subject] = subject.result(AVAILABLE, "skip", self._portable(str(error)))
            except DeviceLost as error:
                self._obstacles[subject] = subject.result(AVAILABLE, "error", self._portable(str(error)))
            except UsageError as error:
                self._obstacles[subject] = subject.result(DEFINITION, "error", self._portable(str(error)))
        return self._obstacles[subject]

    def trial(self, subject: Subject, case: Case) -> Trial:
        """The latest trial is kept, so subjects that take a case in turn share its inputs and expected values."""
        if GIANT in case.tags:
            return giant_trial(subject, case, self.oracles, self.settings)
        if self._latest is None or self._latest[0] != (subject.op, case):
            self.forget_trial()
            if subject.op.is_inferred and case.path is None:
                referee = Referee(subject, self.executors.pool, self.settings.timeout)
                self._latest = (subject.op, case), inferred_trial(referee, case, self.settings)
            else:
                self._latest = (subject.op, case), make_trial(subject.op, case, self.settings)
        return self._latest[1]

    def _probe_trial(self, subject: Subject, case: Case) -> Trial:
        """The op does not promise such a case, so its own code may not take it either."""
        try:
            trial = self.trial(subject, case)
            self.oracles.consult(subject, trial).require_answer()
        except UsageError:
            raise Unavailable(
                f"{kind_of(case)} inputs were dropped, as the op's reference or `inputs` raises"
            ) from None
        return trial

    def forget_trial(self) -> None:
        self._latest = None
        self.oracles.forget()

    def judge(self, subject: Subject, trial: Trial) -> Judgement:
        """For each step: ask the oracle, make the calls, and put the checks to what came of them."""
        findings: list[Finding] = []
        for step in self.executors.of(subject).steps(trial):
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

    def _label(self, subject: Subject, trial: Trial, judgement: Judgement, seconds: float) -> list[Result]:
        has_failure = any(finding.status == "fail" for finding in judgement.findings)
        command = self.request.rerun_command(subject, trial.case) if has_failure else None
        return [
            Result(
                *subject.key,
                case=trial.case.id,
                check=finding.check,
                status=finding.status,
                output=finding.output,
                message=self.message_of(subject, finding),
                rank=finding.rank if subject.op.has_ranks else None,
                stage=finding.stage,
                reference=finding.source or judgement.expected_from,
                digest=trial.digest,
                error_share=_storable(finding.share),
                command=command if finding.status == "fail" else None,
                duration=round(seconds, 4),
                reduced_precision=finding.reduced_precision or None,
                origin=origin_of(subject.op, trial.case) if finding.status == "fail" else None,
            )
            for finding in judgement.findings
        ]

    def message_of(self, subject: Subject, finding: Finding) -> str | None:
        lines, name = [finding.message], finding.output or ""
        if finding.doubt is Doubt.WEAK:
            lines.append(f"{WEAK_EVIDENCE}: {name} {Doubt.WEAK.value}.")
        if finding.check == VALUES and finding.actual is not None and finding.verdict is not None:
            lines += _about_tf32(subject, finding.actual, finding.verdict, finding.reduced_precision)
        if finding.source:
            lines.append(f"Compared with {finding.source}, as the op gives no truth in float64.")
        if finding.check == VALUES and finding.stage is None:
            if tolerance := subject.tolerances.get(name):
                lines.append(f"Judged by the implementation's own tolerance: {tolerance}.")
            elif words := str(subject.op.allowance_for(name, subject.allowances)):
                lines.append(f"The limit of {name} allows for {words}.")
        return self._portable("\n".join(filter(None, lines))) or None

    def _portable(self, message: str) -> str:
        """Tracebacks name the project's files as any checkout would."""
        project = self.request.project
        return message if project == project.parent else message.replace(f"{project}/", "")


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
        words = re.sub(r"\d+", "#", first_line(raised.message).partition(" raised ")[2])[:_MOST_WORDS_OF_A_REFUSAL]
        return Finding(AVAILABLE, "skip", message=f"{REFUSED} with {words}")
    error = first_line(raised.message).partition(" raised ")[2].partition(":")[0]
    return Finding(AVAILABLE, "skip", message=f"it refuses {kind_of(trial.case)} inputs with {error}")


def _about_tf32(subject: Subject, actual: Array, verdict: Verdict, switches: tuple[str, ...]) -> list[str]:
    if not has_size_of_tf32(actual, verdict):
        return []
    return [f"{TF32_SIZE} {advice(subject.target, switches)}"]


def _costs_a_worker(subject: Subject, result: Result) -> bool:
    is_device_error = result.check == EXCEPTION and result.status == "fail" and not subject.target.is_host
    return result.check in (CRASH, TIMEOUT) or is_device_error


def _storable(share: float | None) -> float | None:
    return round(share, 4) if share is not None and math.isfinite(share) else None
