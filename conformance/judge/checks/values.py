"""Is each output right, in every call and again on the same inputs?"""

import numpy as np

from conformance.cases.binding import without_column
from conformance.cases.poison import poisoned_as
from conformance.judge.checks.draws import problem_across_calls
from conformance.judge.checks.finding import Evidence, Finding, NotCompared, which_call
from conformance.judge.comparison.describe import describe
from conformance.judge.comparison.diagnosis import kind_of_error
from conformance.judge.comparison.elementwise import compare_exactly, compare_form
from conformance.judge.comparison.rules import Expectation, Unknown, Within
from conformance.judge.comparison.verdict import PASSED, Verdict
from conformance.spec.argument import Argument, Role
from conformance.spec.call import Fill, Purpose
from conformance.spec.dtypes import Array, bits, convert, is_float, same_bits
from conformance.spec.errors import DefinitionError
from conformance.spec.kind import Kind
from conformance.spec.leaves import with_lists
from conformance.spec.result import REPEAT, VALUES

_STILL_POISON = "still poison: the kernel did not write there, or it added to the old value"


def check_values(evidence: Evidence) -> list[Finding]:
    return _ValueCheck(evidence).findings()


class _ValueCheck:
    def __init__(self, evidence: Evidence) -> None:
        self._trial, self._outcome, self._expectations = evidence.trial, evidence.outcome, evidence.expectations
        self._evidence = evidence
        self._found: dict[tuple[str, int, str], Finding] = {}  # by check, rank and output
        self._accepted: dict[tuple[int, int, str], Array] = {}  # by set of inputs, rank and output

    def findings(self) -> list[Finding]:
        for call in range(self._outcome.finished_calls):
            for output in self._outputs(call):
                for rank in self._outcome.observations:
                    self._judge(call, rank, output)
        for name in self._trial.op.sampled:
            has_passed = all(each.status == "pass" for each in self._found.values() if each.output == name)
            if has_passed and (problem := problem_across_calls(self._evidence, name)):
                self._found[VALUES, 0, name] = Finding(VALUES, "fail", name, message=problem, kind=Kind.VALUE)
        return list(self._found.values())

    def _outputs(self, call: int) -> list[Argument]:
        """Return the outputs to judge in a call: the declared ones, and then any other that either side gave.

        With no declaration to hold it to, a kernel may return more than its reference does, or less.
        """
        op = self._trial.op
        names = dict.fromkeys([*self._outcome.observations[0][call].outputs, *self._expectations[call][0]])
        undeclared = [name for name in names if name not in op.named]
        declared = self._trial.present(op.outputs, self._trial.calls[call].input_set)
        declared.sort(key=lambda output: output.name in op.followers)
        return [*declared, *(Argument(name, Role.RETURNED) for name in undeclared)]

    def _judge(self, call: int, rank: int, output: Argument) -> None:
        name = output.name
        # A tie in one set of inputs says nothing about the others.
        is_tied = [name in each.ambiguous and bool(each.ambiguous[name].all()) for each in self._trial.inputs]
        if is_tied[self._trial.calls[call].input_set] and not all(is_tied):
            return
        check = REPEAT if self._trial.calls[call].purpose is Purpose.REPEAT else VALUES
        first, earlier = self._found.get((VALUES, rank, name)), self._found.get((check, rank, name))
        if (first and first.status != "pass") or (earlier and earlier.status != "pass"):
            return
        finding = self._finding(check, call, rank, output, is_proven=earlier is not None and earlier.doubt is None)
        if finding is None:
            return
        if earlier and finding.status == "pass":
            worse = max(earlier, finding, key=lambda each: each.share or 0)
            finding = worse._replace(doubt=finding.doubt, kind=finding.kind)
        switches = self._outcome.observations[rank][call].reduced_precision
        self._found[check, rank, name] = finding._replace(reduced_precision=switches) if switches else finding

    def _finding(self, check: str, call: int, rank: int, output: Argument, is_proven: bool) -> Finding | None:
        """Judge one output of one call. Return None where there is nothing to say.

        `is_proven` is whether an earlier call's pass left no doubt.
        """
        name, observation = output.name, self._outcome.observations[rank][call]
        expectation, actual = self._expectations[call][rank].get(name), observation.outputs.get(name)
        # A returned argument is compared once, as the argument.
        alias = observation.aliases.get(name)
        if alias is not None and alias == output.alias_of:
            return None
        # An in-place op of Paddle always returns what it changed, and its reference need not.
        if alias is not None and expectation is None and self._trial.op.named[alias].is_output:
            return None
        is_absent = output.gradient_of and self._trial.inputs[0].arguments.get(output.gradient_of) is None
        if is_absent or (expectation is None and actual is None):
            return None
        if name in observation.skips:
            return Finding(check, "skip", name, rank, observation.skips[name])
        if expectation is not None and (failed := self._failed_among(expectation)):
            return Finding(check, "skip", name, rank, f"downstream of {failed}")
        if name in observation.problems:
            return self._failure(check, call, rank, output, None, Verdict(problem=observation.problems[name]))
        if isinstance(expectation, Unknown):
            if expectation.after:
                raise DefinitionError(expectation.reason)
            return Finding(check, "skip", name, rank, expectation.reason)
        if expectation is None or actual is None:
            problem = f"The kernel {'gave no' if actual is None else 'gave'} {name}, unlike its reference."
            return self._failure(check, call, rank, output, None, Verdict(problem=problem))

        actual = without_column(self._trial.op, output, actual)
        key = (self._trial.calls[call].input_set, rank, name)
        is_accepted = key in self._accepted and same_bits(actual, self._accepted[key])
        if expectation.needs_other_outputs:
            if malformed := self._malformed(call, rank, but=name):
                return Finding(check, "skip", name, rank, f"downstream of {malformed}")
            expectation, is_accepted = (
                expectation.seeing(with_lists(self._trial.op.outputs, observation.outputs)),
                False,
            )
        verdict = PASSED if is_accepted else expectation.judge(name, actual)
        sampled = self._trial.op.sampled.get(name)
        if verdict.passed and sampled and sampled.seed and key in self._accepted and not is_accepted:
            verdict = Verdict(problem=f"The same {sampled.seed} gave other draws than before.")
        if not verdict.passed:
            return self._failure(check, call, rank, output, actual, verdict)
        self._accepted[key] = actual
        doubt = None if is_proven or check == REPEAT else self._doubt(call, rank, output, actual, expectation)
        kind = Kind.WEAK if doubt is NotCompared.WEAK else None
        return Finding(
            check, "pass", name, rank, share=verdict.share, doubt=doubt, source=expectation.source, kind=kind
        )

    def _malformed(self, call: int, rank: int, but: str) -> str | None:
        """Return the name of another output that is missing, or has the wrong shape or dtype."""
        outputs = self._outcome.observations[rank][call].outputs
        for name, expected in self._expectations[call][rank].items():
            if not isinstance(expected, Expectation) or name == but or name not in self._trial.op.forward.named:
                continue
            if name not in outputs or not compare_form(outputs[name], expected.shape, expected.dtype).passed:
                return name
        return None

    def _failed_among(self, expectation: Expectation | Unknown) -> str | None:
        if not expectation.after:
            return None
        failed = {finding.output for finding in self._found.values() if finding.status == "fail"}
        return next((name for name in expectation.after if name in failed), None)

    def _doubt(
        self, call: int, rank: int, output: Argument, actual: Array, expectation: Expectation
    ) -> NotCompared | None:
        if not actual.size:
            return NotCompared.EMPTY
        if expectation.is_weak:
            return NotCompared.WEAK
        if expectation.unspecified is not None and expectation.unspecified.all():
            return NotCompared.ALL_UNSPECIFIED
        if is_float(actual.dtype) and not np.isfinite(actual.flat[0]) and not np.isfinite(actual).any():
            return NotCompared.NOT_FINITE
        if output.role is Role.IN_OUT:
            before, rule = self._before(call, rank, output.name), expectation.rule
            if same_bits(actual, before) and not _should_change(before, expectation):
                return NotCompared.UNCHANGED
            if isinstance(rule, Within) and expectation.judge(output.name, before).passed:
                return NotCompared.FAINT
        return None

    def _before(self, call: int, rank: int, name: str) -> Array:
        before: Array = self._trial.arguments_for(self._trial.calls[call], rank)[name]
        return before

    def _failure(
        self, check: str, call: int, rank: int, output: Argument, actual: Array | None, verdict: Verdict
    ) -> Finding:
        name, message, lookalikes = output.name, verdict.problem or "", {}
        axes = self._trial.op.shown_axes(output)
        if actual is not None:
            lookalikes = self._lookalikes(call, rank, output, actual)
            message = self._as_text(call, rank, name) or describe(name, actual, verdict, axes, lookalikes)
        if verdict.kind is Kind.DTYPE and self._trial.op.has_open_signature and self._trial.op.has_reference:
            message += (
                "\nThe reference decides the dtype. If the kernel's is the right one, make the reference return it."
            )
        if output.role is Role.IN_OUT and self._should_be_unchanged(call, rank, name, verdict):
            message += "\nThe op must not change anything there."
        if check == REPEAT:
            message += "\nAn earlier call with the same inputs was right, so the output varies from call to call."
        else:
            message += which_call(self._trial, call)
        expectation = self._expectations[call][rank].get(name)
        stages = expectation.stages if isinstance(expectation, Expectation) else ()
        if output.packing and verdict.shares is not None:
            message += f"\nIndices count {output.packing.name} elements, before they are packed."
        if stages:
            message += f"\nThe fault lies in the stage {' or '.join(stages)}."
        return Finding(
            check=check,
            status="fail",
            output=name,
            rank=rank,
            message=message,
            share=verdict.share,
            stage=stages[0] if len(stages) == 1 else None,
            call=call,
            actual=actual,
            verdict=verdict,
            axes=axes,
            source=expectation.source if isinstance(expectation, Expectation) else None,
            kind=kind_of_error(actual, verdict, lookalikes.values()),
        )

    def _should_be_unchanged(self, call: int, rank: int, name: str, verdict: Verdict) -> bool:
        if verdict.shares is None or verdict.expected is None:
            return False
        before = self._before(call, rank, name)
        return before.shape == verdict.shares.shape and bool((before == verdict.expected)[verdict.shares > 1].all())

    def _as_text(self, call: int, rank: int, name: str) -> str | None:
        seen, expectation = self._outcome.observations[rank][call], self._expectations[call][rank].get(name)
        expected = getattr(getattr(expectation, "rule", None), "value", None)
        if name not in seen.texts or expected is None or expected.dtype != np.uint8:
            return None
        found, wanted = (each.tobytes().decode(errors="replace") for each in (seen.outputs[name], expected))
        return f"{name} is {found!r}, expected {wanted!r}."

    def _keeps_its_poison(self, call: int, rank: int, name: str) -> bool:
        """Return whether elements that equal this call's poison can be taken as unwritten.

        A kernel may itself write NaN, false or any one byte. Then only the other poison can tell.
        """
        before = self._before(call, rank, name)
        if (poison := self._poison_in(call, rank, name)) is None:
            return False
        if before.itemsize > 1 and not (is_float(before.dtype) and poison is Fill.POISON):
            return True
        left = [self._left_alone(other, rank, name) for other in range(self._outcome.finished_calls)]
        others = (each for other, each in enumerate(left) if self._poison_in(other, rank, name) not in (None, poison))
        return any(each.shape == left[call].shape and (each & left[call]).any() for each in others)

    def _poison_in(self, call: int, rank: int, name: str) -> Fill | None:
        before, tensor = self._before(call, rank, name), self._trial.op.named[name]
        fills = (Fill.POISON, Fill.OTHER_POISON)
        return next((x for x in fills if same_bits(before, poisoned_as(tensor, before.shape, before.dtype, x))), None)

    def _left_alone(self, call: int, rank: int, name: str) -> Array:
        before, after = self._before(call, rank, name), self._outcome.observations[rank][call].outputs[name]
        is_alike = (before.size, before.dtype) == (after.size, after.dtype)
        return np.asarray(bits(before) == bits(after).reshape(before.shape)) if is_alike else np.zeros(0, bool)

    def _lookalikes(self, call: int, rank: int, output: Argument, actual: Array) -> dict[str, Array]:
        calls, lookalikes = self._trial.calls, {}
        if output.role is Role.OUT and self._keeps_its_poison(call, rank, output.name):
            lookalikes[_STILL_POISON] = self._before(call, rank, output.name)
        elif output.role is Role.IN_OUT or (
            output.role is Role.OUT
            and self._trial.inputs[calls[call].input_set].is_example
            and calls[call].fill is Fill.AS_GIVEN
        ):
            lookalikes["unchanged"] = self._before(call, rank, output.name)
        first = self._outcome.observations[rank][0].outputs.get(output.name)
        if first is not None and calls[call].input_set != calls[0].input_set and actual.dtype.kind != "b":
            lookalikes["what the first call gave"] = first
        return lookalikes


def _should_change(before: Array, expectation: Expectation) -> bool:
    rule = expectation.rule
    if not isinstance(rule, Within) or before.shape != rule.value.shape:
        return False
    return not compare_exactly(before, convert(rule.value, before.dtype), expectation.unspecified).passed
