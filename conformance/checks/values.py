"""Is each output right, in every call and again on the same inputs?"""

import numpy as np

from conformance.checks.draws import problem_across_calls
from conformance.checks.finding import Doubt, Evidence, Finding, which_call
from conformance.comparison.describe import describe
from conformance.comparison.elementwise import compare_form
from conformance.comparison.rules import Expectation, Unknown
from conformance.comparison.verdict import PASSED, Verdict
from conformance.inputs.binding import without_column
from conformance.inputs.poison import poison_value
from conformance.model.argument import Argument, Role
from conformance.model.call import Fill, Purpose
from conformance.model.dtypes import Array, is_float, same_bits
from conformance.model.errors import DefinitionError
from conformance.model.leaves import with_lists
from conformance.model.result import REPEAT, VALUES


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
                self._found[VALUES, 0, name] = Finding(VALUES, "fail", name, message=problem)
        return list(self._found.values())

    def _outputs(self, call: int) -> list[Argument]:
        """With no declaration to hold it to, a kernel may return more than its reference does."""
        op = self._trial.op
        undeclared = [name for name in self._outcome.observations[0][call].outputs if name not in op.named]
        declared = self._trial.present(op.outputs, self._trial.calls[call].input_set)
        declared.sort(key=lambda output: output.name in op.followers)
        return [*declared, *(Argument(name, Role.RETURNED) for name in undeclared)]

    def _judge(self, call: int, rank: int, output: Argument) -> None:
        name = output.name
        check = REPEAT if self._trial.calls[call].purpose is Purpose.REPEAT else VALUES
        first, earlier = self._found.get((VALUES, rank, name)), self._found.get((check, rank, name))
        if (first and first.status != "pass") or (earlier and earlier.status != "pass"):
            return
        finding = self._finding(check, call, rank, output, is_proven=earlier is not None and earlier.doubt is None)
        if finding is None:
            return
        if earlier and finding.status == "pass":
            worse = max(earlier, finding, key=lambda each: each.share or 0)
            finding = worse._replace(doubt=finding.doubt)
        switches = self._outcome.observations[rank][call].reduced_precision
        self._found[check, rank, name] = finding._replace(reduced_precision=switches) if switches else finding

    def _finding(self, check: str, call: int, rank: int, output: Argument, is_proven: bool) -> Finding | None:
        """None where there is nothing to say. `is_proven` is whether an earlier call's pass left no doubt."""
        name, observation = output.name, self._outcome.observations[rank][call]
        expectation, actual = self._expectations[call][rank].get(name), observation.outputs.get(name)
        # A returned argument is compared once, as the argument.
        if output.alias_of is not None and observation.aliases.get(name) == output.alias_of:
            return None
        is_absent = output.gradient_of and self._trial.inputs[0].arguments[output.gradient_of] is None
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
        return Finding(check, "pass", name, rank, share=verdict.share, doubt=doubt, source=expectation.source)

    def _malformed(self, call: int, rank: int, but: str) -> str | None:
        """An output that is missing, or has the wrong shape or dtype."""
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

    def _doubt(self, call: int, rank: int, output: Argument, actual: Array, expectation: Expectation) -> Doubt | None:
        if not actual.size:
            return Doubt.EMPTY
        if expectation.is_weak:
            return Doubt.WEAK
        if expectation.unspecified is not None and expectation.unspecified.all():
            return Doubt.ALL_UNSPECIFIED
        if is_float(actual.dtype) and not np.isfinite(actual.flat[0]) and not np.isfinite(actual).any():
            return Doubt.NOT_FINITE
        if output.role is Role.IN_OUT and same_bits(actual, self._before(call, rank, output.name)):
            return Doubt.UNCHANGED
        return None

    def _before(self, call: int, rank: int, name: str) -> Array:
        before: Array = self._trial.arguments_for(self._trial.calls[call], rank)[name]
        return before

    def _failure(
        self, check: str, call: int, rank: int, output: Argument, actual: Array | None, verdict: Verdict
    ) -> Finding:
        name, message = output.name, verdict.problem or ""
        if actual is not None:
            message = describe(name, actual, verdict, output.shape, self._lookalikes(call, rank, output, actual))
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
            axes=output.shape,
            source=expectation.source if isinstance(expectation, Expectation) else None,
        )

    def _should_be_unchanged(self, call: int, rank: int, name: str, verdict: Verdict) -> bool:
        if verdict.shares is None or verdict.expected is None:
            return False
        before = self._before(call, rank, name)
        return before.shape == verdict.shares.shape and bool((before == verdict.expected)[verdict.shares > 1].all())

    def _keeps_its_poison(self, call: int, rank: int, name: str) -> bool:
        """The first poison of a float is NaN, which a kernel may write itself. Only the other one can tell."""
        before = self._before(call, rank, name)
        if not (is_float(before.dtype) and np.isnan(before).any()):
            return True
        for other, seen in enumerate(self._outcome.observations[rank]):
            if self._trial.calls[other].fill is Fill.OTHER_POISON and name in seen.outputs:
                poison = poison_value(before.dtype, Fill.OTHER_POISON)
                if (seen.outputs[name] == poison).any():
                    return True
        return False

    def _lookalikes(self, call: int, rank: int, output: Argument, actual: Array) -> dict[str, Array]:
        calls, lookalikes = self._trial.calls, {}
        if output.role is Role.IN_OUT:
            lookalikes["unchanged"] = self._before(call, rank, output.name)
        elif output.role is Role.OUT and self._keeps_its_poison(call, rank, output.name):
            lookalikes["still poison: the kernel did not write there"] = self._before(call, rank, output.name)
        first = self._outcome.observations[rank][0].outputs.get(output.name)
        if first is not None and calls[call].input_set != calls[0].input_set and actual.dtype.kind != "b":
            lookalikes["what the first call gave"] = first
        return lookalikes
