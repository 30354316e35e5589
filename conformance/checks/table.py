"""The questions asked of a sequence of calls. Each gives one finding per tensor and rank."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from conformance.comparison.describe import describe
from conformance.comparison.elementwise import compare_exactly, compare_form
from conformance.comparison.verdict import PASSED, Verdict
from conformance.execution.group import Outcome
from conformance.inputs.binding import without_column
from conformance.model.argument import Argument, Role, Trait
from conformance.model.call import Purpose
from conformance.model.comparisons import Tolerance
from conformance.model.dtypes import Array, same_bits
from conformance.model.result import AGREEMENT, GUARDS, READONLY, REPEAT, VALUES
from conformance.oracles.expected import Expected, arguments_of_rank
from conformance.oracles.graph_expected import GraphExpected
from conformance.planning.trial import Trial


class Finding(NamedTuple):
    """A result before it is labelled with its subject and case, with the evidence behind a failure."""

    check: str
    status: str
    output: str | None = None
    rank: int = 0
    message: str | None = None
    share: float | None = None
    stage: str | None = None
    call: int = 0
    actual: Array | None = None
    verdict: Verdict | None = None
    axes: Sequence[str] | None = None


def run_checks(
    trial: Trial,
    outcome: Outcome,
    expected: Sequence[Expected],
    tolerances: Mapping[str, Tolerance],
    skipped: Collection[str],
) -> list[Finding]:
    findings: list[Finding] = []
    if VALUES not in skipped:
        findings += _ValueCheck(trial, outcome, expected, tolerances).findings()
    if READONLY not in skipped:
        findings += _check_read_only(trial, outcome)
    if GUARDS not in skipped:
        findings += _check_guards(trial, outcome)
    if AGREEMENT not in skipped and len(outcome.observations) > 1:
        findings += _check_agreement(trial, outcome)
    if (breakdown := outcome.breakdown) is None:
        return findings
    call = outcome.finished_calls
    broken = Finding(breakdown.check, "fail", None, breakdown.rank, breakdown.message + _when(trial, call), call=call)
    # An unfinished sequence passes nothing.
    return [broken, *(finding for finding in findings if finding.status == "fail")]


def _when(trial: Trial, call: int) -> str:
    return f"\nThis was call {call + 1} on these shapes, with {trial.calls[call].purpose.value}." if call else ""


class _ValueCheck:
    def __init__(
        self, trial: Trial, outcome: Outcome, expected: Sequence[Expected], tolerances: Mapping[str, Tolerance]
    ) -> None:
        self._trial, self._outcome, self._expected, self._tolerances = trial, outcome, expected, tolerances
        self._outputs = trial.present(trial.op.outputs)
        self._found: dict[tuple[str, int, str], Finding] = {}
        self._accepted: dict[tuple[int, int, str], Array] = {}

    def findings(self) -> list[Finding]:
        for call in range(self._outcome.finished_calls):
            expected = self._expected[self._trial.calls[call].data]
            if isinstance(expected, GraphExpected):
                expected.observe(self._stacked_outputs(call, expected))
            for output in self._outputs:
                for rank in self._outcome.observations:
                    self._judge(call, rank, output, expected)
        return list(self._found.values())

    def _judge(self, call: int, rank: int, output: Argument, expected: Expected) -> None:
        name, planned = output.name, self._trial.calls[call]
        check = REPEAT if planned.purpose is Purpose.REPEAT else VALUES
        first, earlier = self._found.get((VALUES, rank, name)), self._found.get((check, rank, name))
        if (first and first.status != "pass") or (earlier and earlier.status != "pass"):
            return
        if reason := self._reason_to_skip(name, expected):
            self._found[check, rank, name] = Finding(check, "skip", name, rank, reason)
            return
        observation = self._outcome.observations[rank][call]
        actual = observation.outputs.get(name)
        if name in observation.problems or actual is None:
            verdict = Verdict(problem=observation.problems.get(name, f"{name} is missing."))
        else:
            actual = without_column(self._trial.op, output, actual)
            accepted = self._accepted.get((planned.data, rank, name))
            is_known = accepted is not None and same_bits(actual, accepted)
            verdict = PASSED if is_known else expected.judge(name, actual, rank, self._tolerances.get(name))
        if not verdict.passed or actual is None:
            self._found[check, rank, name] = self._failure(check, call, rank, output, actual, verdict)
            return
        self._accepted[planned.data, rank, name] = actual
        if earlier is None or (verdict.share or 0) > (earlier.share or 0):
            self._found[check, rank, name] = Finding(check, "pass", name, rank, share=verdict.share)

    def _reason_to_skip(self, name: str, expected: Expected) -> str | None:
        if not expected.knows(name):
            return f"nothing gives the expected {name}: the op has no reference, and the inputs have no out.{name}"
        if isinstance(expected, GraphExpected):
            failed = {output for (_, _, output), finding in self._found.items() if finding.status == "fail"}
            return next((f"downstream of {other}" for other in expected.upstream(name) if other in failed), None)
        return None

    def _stacked_outputs(self, call: int, expected: Expected) -> dict[str, Array]:
        stacked = {}
        for output in self._outputs:
            arrays = [seen[call].outputs.get(output.name) for seen in self._outcome.observations.values()]
            usable = [array for array in arrays if array is not None and array.dtype == expected.dtype(output.name)]
            if len(usable) == len(arrays) and len({array.shape for array in usable}) == 1:
                stacked[output.name] = np.stack(usable)
        return stacked

    def _failure(
        self, check: str, call: int, rank: int, output: Argument, actual: Array | None, verdict: Verdict
    ) -> Finding:
        name, expected, stage = output.name, self._expected[self._trial.calls[call].data], None
        message = verdict.problem or ""
        if actual is not None:
            message = describe(name, actual, verdict, output.shape, self._lookalikes(call, rank, output))
        if output.role is Role.IN_OUT and self._should_be_unchanged(call, rank, name, verdict):
            message += "\nThe op must not change anything there."
        if check == REPEAT:
            message += "\nAn earlier call with the same inputs was right, so the output varies from call to call."
        else:
            message += _when(self._trial, call)
        if isinstance(expected, GraphExpected) and (suspects := expected.suspects(name)):
            stage = suspects[0] if len(suspects) == 1 else None
            message += f"\nThe fault lies in the stage {' or '.join(suspects)}."
        return Finding(check, "fail", name, rank, message, verdict.share, stage, call, actual, verdict, output.shape)

    def _should_be_unchanged(self, call: int, rank: int, name: str, verdict: Verdict) -> bool:
        if verdict.shares is None or verdict.expected is None:
            return False
        before = arguments_of_rank(self._trial.op, self._trial.data[self._trial.calls[call].data], rank)[name]
        return bool((before == verdict.expected)[verdict.shares > 1].all())

    def _lookalikes(self, call: int, rank: int, output: Argument) -> dict[str, Array]:
        trial, lookalikes = self._trial, {}
        if output.role is not Role.RETURNED:
            words = "still poison: the kernel did not write there" if output.role is Role.OUT else "unchanged"
            lookalikes[words] = arguments_of_rank(trial.op, trial.arguments_for(trial.calls[call]), rank)[output.name]
        if call and trial.calls[call].data != trial.calls[0].data and (output.dtypes[0].kind != "b"):
            first = self._outcome.observations[rank][0].outputs.get(output.name)
            lookalikes |= {} if first is None else {"what the first call gave": first}
        return lookalikes


def _check_read_only(trial: Trial, outcome: Outcome) -> Iterator[Finding]:
    for tensor in trial.present([tensor for tensor in trial.op.tensors if tensor.role is Role.IN]):
        name = tensor.name
        for rank, seen in outcome.observations.items():
            call = next((call for call, observation in enumerate(seen) if name in observation.overwritten), None)
            if call is None:
                yield Finding(READONLY, "pass", name, rank)
                continue
            before = arguments_of_rank(trial.op, trial.data[trial.calls[call].data], rank)[name]
            heading = f"The kernel changed {name}, which it may only read."
            yield _differing(READONLY, tensor, rank, call, seen[call].overwritten[name], before, heading)


def _check_guards(trial: Trial, outcome: Outcome) -> Iterator[Finding]:
    for tensor in trial.present(trial.op.tensors):
        name = tensor.name
        for rank, seen in outcome.observations.items():
            call = next((call for call, observation in enumerate(seen) if name in observation.overruns), None)
            if call is None:
                yield Finding(GUARDS, "pass", name, rank)
            else:
                yield Finding(GUARDS, "fail", name, rank, seen[call].overruns[name], call=call)


def _check_agreement(trial: Trial, outcome: Outcome) -> Iterator[Finding]:
    for output in trial.present([output for output in trial.op.outputs if Trait.AGREED in output.traits]):
        name = output.name
        for rank, seen in list(outcome.observations.items())[1:]:
            finding = Finding(AGREEMENT, "pass", name, rank)
            for call, (theirs, first) in enumerate(zip(seen, outcome.observations[0], strict=False)):
                if name in theirs.outputs and name in first.outputs and finding.status == "pass":
                    heading = f"{name} must be the same on every rank, and rank {rank} differs from rank 0."
                    finding = _differing(
                        AGREEMENT, output, rank, call, theirs.outputs[name], first.outputs[name], heading
                    )
            yield finding


def _differing(
    check: str, tensor: Argument, rank: int, call: int, actual: Array, other: Array, heading: str
) -> Finding:
    verdict = compare_form(actual, other.shape, other.dtype)
    verdict = compare_exactly(actual, other) if verdict.passed else verdict
    if verdict.passed and check == AGREEMENT:
        return Finding(check, "pass", tensor.name, rank)
    details = describe(tensor.name, actual, verdict, tensor.shape) or "It wrote NaN over NaN."
    return Finding(
        check, "fail", tensor.name, rank, f"{heading}\n{details}", None, None, call, actual, verdict, tensor.shape
    )
