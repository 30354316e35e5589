"""Holding a replayed call against what the program's own call gave, within the limits that its reference shows.

A captured op's reference is the op itself. So only this shows that the op has changed since the capture.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from conformance.judge.comparison.rules import Between, Expectation, Expectations, Rule, SameBits, Unknown, Within
from conformance.judge.comparison.stated import stated_limit
from conformance.judge.oracles.effort import Effort
from conformance.judge.oracles.kinds import FromInputs
from conformance.session.planning.subject import CAPTURED_OUTPUTS
from conformance.session.planning.trial import Trial
from conformance.spec.call import Outcome, Outputs
from conformance.spec.dtypes import Array, is_float
from conformance.spec.kind import Basis, Provenance


@dataclass(frozen=True)
class AsCaptured:
    """An oracle that expects the captured outputs for the first set of inputs. For any other, `usual` decides."""

    usual: FromInputs
    trial: Trial
    captured: Outputs
    provenance = Provenance(CAPTURED_OUTPUTS, Basis.CAPTURED)

    def expectations(self, outcome: Outcome) -> list[Expectations]:
        return [self.by_input_set[call.input_set] for call in self.trial.calls[: outcome.finished_calls]]

    def values(self) -> list[Outputs]:
        return [self.captured, *self.usual.values()[1:]]

    def require_answer(self) -> None:
        self.usual.require_answer()

    def at(self, effort: Effort) -> "AsCaptured":
        return replace(self, usual=self.usual.at(effort))

    @cached_property
    def by_input_set(self) -> list[Expectations]:
        (usual,), *others = self.usual.by_input_set
        gradients = {each.name: usual[each.name] for each in self.trial.op.gradients if each.name in usual}
        return [[gradients | {name: _centred(usual, name, array) for name, array in self.captured.items()}], *others]


def _centred(usual: Mapping[str, Expectation | Unknown], name: str, captured: Array) -> Expectation | Unknown:
    """Return the usual expectation, moved to the captured values. Each side may be off by the limit, so it doubles."""
    expectation = usual.get(name)
    if isinstance(expectation, Unknown):
        return expectation
    rule: Rule = SameBits(captured)
    if expectation is None or (expectation.shape, expectation.dtype) != (captured.shape, captured.dtype):
        if is_float(captured.dtype):
            rule = Within(captured, stated_limit(captured, captured.dtype, None))
        return Expectation(captured.shape, captured.dtype, rule)
    if isinstance(its := expectation.rule, Within):
        rule = Within(captured, 2 * its.limit, its.narrowest)
    elif isinstance(its, Between):
        is_stable = its.low == its.high
        rule = Between(captured, np.where(is_stable, captured, its.low), np.where(is_stable, captured, its.high))
    return Expectation(captured.shape, captured.dtype, rule, expectation.unspecified)
