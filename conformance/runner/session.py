"""Running one case on one subject. Every front goes through here."""

import math
import shlex
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import TracebackType

from conformance.checks.table import Finding, run_checks
from conformance.declaration.discovery import own_file
from conformance.declaration.sources import source_text
from conformance.execution.pool import Pool
from conformance.execution.stages import StagedGraph, first_outputs
from conformance.model.call import Call, Purpose
from conformance.model.case import Case
from conformance.model.dtypes import Array
from conformance.model.errors import Unavailable, UsageError
from conformance.model.result import AVAILABLE, CRASH, DEFINITION, GUARDS, READONLY, TIMEOUT, VALUES, Result
from conformance.oracles.expected import Expected
from conformance.planning.settings import STORED_REFERENCE, Settings, Subject
from conformance.planning.trial import Trial, make_trial
from conformance.runner.known import mark_known
from conformance.stored.recording import Recording

_HOPELESS_LENGTH, _HOPELESS_SECONDS = 8, 300.0


@dataclass
class _Streak:
    """A subject's latest crashes and hangs in a row. Each costs a restart or a whole timeout."""

    length: int = 0
    seconds: float = 0.0
    ever_finished: bool = False

    def add(self, findings: list[Finding], seconds: float) -> None:
        if any(finding.check in (CRASH, TIMEOUT) for finding in findings):
            self.length, self.seconds = self.length + 1, self.seconds + seconds
        else:
            self.length, self.seconds, self.ever_finished = 0, 0.0, True

    @property
    def is_hopeless(self) -> bool:
        return self.length >= _HOPELESS_LENGTH and (self.seconds > _HOPELESS_SECONDS or not self.ever_finished)


class Session:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.pool = Pool(settings)
        self._latest: Trial | None = None
        self._graphs: dict[Subject, StagedGraph] = {}
        self._obstacles: dict[Subject, Result | None] = {}
        self._streaks: defaultdict[Subject, _Streak] = defaultdict(_Streak)

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self.pool.close()

    def obstacle(self, subject: Subject) -> Result | None:
        """Load the subject. The result is a skip where it cannot run here, and an error where it is broken."""
        if subject not in self._obstacles:
            self._obstacles[subject] = None
            try:
                self._prepare(subject)
                if isinstance(subject.reference, Subject):
                    self._prepare_reference(subject.reference)
            except Unavailable as error:
                self._obstacles[subject] = subject.result(AVAILABLE, "skip", str(error))
            except UsageError as error:
                self._obstacles[subject] = subject.result(DEFINITION, "error", str(error))
        return self._obstacles[subject]

    def _prepare(self, subject: Subject) -> None:
        if subject.is_staged:
            self.pool.group_for(subject)
        else:
            self.pool.load(subject)

    def _prepare_reference(self, reference: Subject) -> None:
        try:
            if not reference.implementation.runs_on(reference.target):
                raise Unavailable("it is not written for that target; name another with --reference-impl")
            self._prepare(reference)
        except Unavailable as error:
            name = reference.implementation.name
            raise UsageError(f"the reference ({name} on {reference.target}) cannot run: {error}") from None

    def trial(self, subject: Subject, case: Case) -> Trial:
        """The latest trial is kept, so subjects that take a case in turn share its inputs and expected values."""
        if self._latest is None or self._latest.op is not subject.op or self._latest.case != case:
            self._latest = None
            self._latest = make_trial(subject.op, case, self.settings)
        return self._latest

    def run(self, subject: Subject, case: Case) -> list[Result]:
        streak, started = self._streaks[subject], time.monotonic()
        if streak.is_hopeless:
            reason = f"not run, after {streak.length} crashes or hangs in a row"
            return [subject.result(AVAILABLE, "skip", reason, case.id)]
        try:
            trial = self.trial(subject, case)
            findings = self.findings(subject, trial)
        except Unavailable as error:
            return [subject.result(AVAILABLE, "skip", str(error), case.id)]
        except UsageError as error:
            return [subject.result(DEFINITION, "error", str(error), case.id)]
        streak.add(findings, time.monotonic() - started)
        return mark_known(self._label(subject, trial, findings), self.settings.known_failures)

    def findings(self, subject: Subject, trial: Trial) -> list[Finding]:
        tolerances, skipped = subject.implementation.tolerance, self.settings.skipped_checks
        if not subject.is_staged:
            outcome = self.pool.call(subject, trial, trial.calls)
            return run_checks(trial, outcome, self.expected(subject, trial), tolerances, skipped)
        findings, whole = self._graph(subject).run(trial)
        if whole is not None:
            once = replace(trial, calls=_one_call_each(trial))
            findings += run_checks(once, whole, self.expected(subject, trial), tolerances, {*skipped, READONLY, GUARDS})
        return findings

    def expected(self, subject: Subject, trial: Trial) -> list[Expected]:
        reference = subject.reference
        key = (reference.target, id(reference.implementation)) if isinstance(reference, Subject) else id(reference)
        if key not in trial.expectations:
            if trial.given or reference is None:
                expected = trial.expect(
                    trial.given, use_reference=not trial.given or trial.given_by == STORED_REFERENCE
                )
            elif isinstance(reference, Recording):
                digests = map(trial.digest_of, range(len(trial.data)))
                given = [reference.outputs(trial.op.name, digest, self.settings.memory_limit) for digest in digests]
                expected = trial.expect(given, use_reference=False)
            else:
                expected = trial.expect(self.outputs(reference, trial), use_reference=False)
            trial.expectations[key] = expected
        return trial.expectations[key]

    def outputs(self, subject: Subject, trial: Trial) -> list[Mapping[str, Array]]:
        """What a subject gives for each set of inputs, to serve as a reference."""
        calls = _one_call_each(trial)
        outcome = self._graph(subject).run(trial)[1] if subject.is_staged else self.pool.call(subject, trial, calls)
        problems = ["a stage failed"] if outcome is None else [outcome.breakdown.message] if outcome.breakdown else []
        observations = outcome.observations.values() if outcome else ()
        problems += [problem for seen in observations for each in seen for problem in each.problems.values()]
        if outcome is None or problems:
            name, first_line = subject.implementation.name, problems[0].partition("\n")[0]
            raise UsageError(f"the reference ({name} on {subject.target}) cannot run: {first_line}")
        return [first_outputs(trial.op, outcome, calls, data) for data in range(len(calls))]

    def _graph(self, subject: Subject) -> StagedGraph:
        return self._graphs.setdefault(subject, StagedGraph(subject, self.pool, self.settings.skipped_checks))

    def _label(self, subject: Subject, trial: Trial, findings: list[Finding]) -> list[Result]:
        labels = (*subject.key, trial.case.id)
        reference = trial.given_by if trial.given else subject.reference_name
        results = []
        for check, status, output, rank, message, share, stage, *_ in findings:
            own_tolerance = subject.implementation.tolerance.get(output or "") if check == VALUES else None
            if own_tolerance:
                message = f"{message or ''}\nJudged by the implementation's own tolerance: {own_tolerance}.".lstrip()
            results.append(
                Result(
                    *labels,
                    check,
                    status,
                    output,
                    message,
                    rank if subject.op.has_ranks else None,
                    stage,
                    reference,
                    trial.digest,
                    round(share, 4) if share is not None and math.isfinite(share) else None,
                    command=self._rerun_command(subject, trial.case) if status == "fail" else None,
                )
            )
        return results

    def _rerun_command(self, subject: Subject, case: Case) -> str:
        op, implementation = subject.op, subject.implementation
        source = implementation.source
        has_usable_name = source is None or isinstance(source, str) or implementation in op.implementations
        words = ["conformance", "run", op.name]
        words += ["--ops", file] if (file := own_file(op)) else []
        words += ["--impl", (None if has_usable_name else source_text(source)) or implementation.name]
        words += ["--target", str(subject.target), *(["--mode", subject.mode] if subject.mode != "eager" else [])]
        words += ["--inputs", str(case.path)] if case.path else ["--case", case.id]
        return shlex.join([*words, *self.settings.flags])


def _one_call_each(trial: Trial) -> list[Call]:
    return [Call(data, Purpose.NEW_BUFFERS if data else Purpose.FIRST) for data in range(len(trial.data))]
