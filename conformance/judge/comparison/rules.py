"""An expectation, as plain data, and the rules that judge actual values against one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from conformance.judge.comparison import calibration, elementwise, topk, unordered
from conformance.judge.comparison.frequencies import Distribution, Sample, problem_with_draws
from conformance.judge.comparison.verdict import PASSED, Verdict
from conformance.spec.dtypes import FLOAT64, Array, DType, convert, float_format
from conformance.spec.errors import DefinitionError
from conformance.spec.kind import Kind
from conformance.spec.text import counted, quoted_after_first_line

# No element of a gradient is this many times larger than all its sums along a few random directions.
_OVERFLOW_MARGIN = 8


class Rule(Protocol):
    def judge(self, name: str, actual: Array, unspecified: Array | None) -> Verdict:
        """Return the verdict on `actual`, which has the expected shape and dtype."""


@dataclass(frozen=True)
class Expectation:
    """What one output should be, on one rank."""

    shape: tuple[int, ...]
    dtype: DType
    rule: Rule
    unspecified: Array | None = None  # the elements that may hold anything
    is_weak: bool = False  # its limit is so wide that zeros would pass
    after: Sequence[str] = ()  # the earlier outputs that it was worked out from
    stages: Sequence[str] = ()  # the stages that lie between those outputs and this one
    source: str | None = None  # where it is from, if not from where its oracle usually takes values

    @property
    def needs_other_outputs(self) -> bool:
        return isinstance(self.rule, UsersOwn) and self.rule.after_reference is not None

    def seeing(self, outputs: Mapping[str, Any]) -> Expectation:
        """Show every output of the call to a rule that asks for them."""
        if isinstance(self.rule, UsersOwn) and self.needs_other_outputs:
            return replace(self, rule=replace(self.rule, after=outputs))
        return self

    def judge(self, name: str, actual: Array) -> Verdict:
        form = elementwise.compare_form(actual, self.shape, self.dtype)
        return self.rule.judge(name, actual, self.unspecified) if form.passed else form


@dataclass(frozen=True)
class Unknown:
    """Stands in for the expectation of an output that nothing gives."""

    reason: str
    after: Sequence[str] = ()  # outputs that it could not be worked out from; if they all pass, the op is at fault


#: By rank, and then by output.
Expectations = Sequence[Mapping[str, Expectation | Unknown]]


@dataclass(frozen=True)
class SameBits:
    value: Array

    def judge(self, name: str, actual: Array, unspecified: Array | None) -> Verdict:
        return elementwise.compare_exactly(actual, self.value, unspecified)


@dataclass(frozen=True)
class Within:
    """Each element must be within `limit` of `value`. The limit may be stated or calibrated."""

    value: Array
    limit: Array
    narrowest: DType | None = None  # a float that the value passes through, and may overflow
    alternative: Array | None = None  # an element may be near this instead

    def judge(self, name: str, actual: Array, unspecified: Array | None) -> Verdict:
        verdict = elementwise.compare_within(actual, self.value, self.limit, unspecified, self.narrowest)
        if verdict.passed or self.alternative is None:
            return verdict
        is_excused = elementwise.error_shares(actual, self.alternative, self.limit) <= 1
        is_excused = is_excused if unspecified is None else is_excused | unspecified
        return elementwise.compare_within(actual, self.value, self.limit, is_excused, self.narrowest)


@dataclass(frozen=True)
class Rounded:
    unrounded: Array
    limit: Array
    integers: DType

    def judge(self, name: str, actual: Array, unspecified: Array | None) -> Verdict:
        return elementwise.compare_rounded(actual, self.unrounded, self.limit, self.integers, unspecified)


@dataclass(frozen=True)
class Between:
    """Integers that come from rounded floats. Where rounding changes nothing, `low` and `high` are the value."""

    value: Array
    low: Array
    high: Array

    def judge(self, name: str, actual: Array, unspecified: Array | None) -> Verdict:
        return elementwise.compare_between(actual, self.value, self.low, self.high, unspecified)


@dataclass(frozen=True)
class Highest:
    """The rule for `TopK`. `scores` and `slack` have a row for each row of the output."""

    scores: Array
    slack: Array
    padding: int

    def judge(self, name: str, actual: Array, unspecified: Array | None) -> Verdict:
        if not actual.size:
            return PASSED
        return topk.compare_top_k(name, actual, self.scores, self.slack, self.padding, unspecified)


@dataclass(frozen=True)
class Unordered:
    """The rule for `AnyOrder`. The limit is None where the bits must match."""

    value: Array
    axis: int
    limit: Array | None = None

    def judge(self, name: str, actual: Array, unspecified: Array | None) -> Verdict:
        if not actual.size:
            return PASSED
        places = unordered.places_in(self.value, actual, int(self.axis), unspecified, self.limit)
        value = self.value.reshape(-1)[places]
        if self.limit is None:
            return SameBits(value).judge(name, actual, unspecified)
        return Within(value, np.broadcast_to(self.limit, value.shape).reshape(-1)[places]).judge(
            name, actual, unspecified
        )


@dataclass(frozen=True)
class Drawn:
    """The rule for `Sampled`. `chances` and `is_allowed` have a row for each element of the output."""

    chances: Array
    is_allowed: Array
    is_free: Array  # the elements that are unspecified
    rounding: float

    @cached_property
    def distribution(self) -> Distribution:
        return Distribution(self.chances, float(self.rounding))

    def sample(self, actual: Array) -> Sample:
        return Sample(self.distribution, np.where(self.is_free, 0, actual.reshape(-1)).astype(np.intp))

    def judge(self, name: str, actual: Array, unspecified: Array | None) -> Verdict:
        picks, positions = self.sample(actual).picks, self.chances.shape[1]
        wrong = (picks < 0) | (picks >= positions)
        wrong[~wrong] = ~self.is_allowed[np.flatnonzero(~wrong), picks[~wrong]]
        if wrong.any():
            first = int(wrong.argmax())
            index = ", ".join(map(str, np.unravel_index(first, actual.shape)))
            heading = f"{int(wrong.sum()):,} of {counted(len(picks), 'draw')} cannot occur."
            problem = f"{heading}\nFirst: {name}[{index}] is {picks[first]}, which has no chance."
            return Verdict(problem=problem, shares=np.where(wrong, np.inf, 0.0).reshape(actual.shape))
        return Verdict(problem=problem_with_draws([self.sample(actual)]) if actual.size else None)


@dataclass(frozen=True)
class Projected:
    """A gradient that is known at some of its elements, and along some directions whose elements are each 1 or -1."""

    places: Array
    at_places: Array
    limit_at_places: Array
    directions: Array
    along_directions: Array
    limit_along_directions: Array

    def judge(self, name: str, actual: Array, unspecified: Array | None) -> Verdict:
        value, limit, is_unknown = np.zeros(actual.shape), np.ones(actual.shape), np.ones(actual.shape, bool)
        value.flat[self.places], limit.flat[self.places] = self.at_places, self.limit_at_places
        is_unknown.flat[self.places] = False
        if not (verdict := Within(value, limit).judge(name, actual, is_unknown)).passed:
            return verdict
        flat = actual.reshape(-1).astype(FLOAT64)
        if not np.isfinite(flat).all():
            if _OVERFLOW_MARGIN * np.abs(self.along_directions).max() > float_format(actual.dtype).largest:
                return verdict
            problem = f"{int((~np.isfinite(flat)).sum()):,} elements of {name} are NaN or infinite."
            return Verdict(problem=problem, kind=Kind.NOT_FINITE)
        found = np.array([flat @ direction for direction in self.directions])
        limit = self.limit_along_directions + calibration.projected_rounding(flat, actual.dtype)
        shares = np.abs(found - self.along_directions) / limit
        if shares[worst := int(shares.argmax())] <= 1:
            return Verdict(max(float(shares[worst]), verdict.share or 0.0))
        expected = f"{self.along_directions[worst]:.6g} ± {limit[worst]:.2g} ({shares[worst]:.3g} times the limit)"
        return Verdict(
            float(shares[worst]), f"Along a random direction, {name} is {found[worst]:.6g}, expected {expected}."
        )


@dataclass(frozen=True)
class UsersOwn:
    """The rule for a comparison that is the user's own function.

    A function cannot come back from a worker, so the runner finds it again by `op` and `output`.
    """

    op: str
    output: str
    value: Array
    arguments: Mapping[str, Any]
    # For a function that asks for every output: what the reference gave, and then what the kernel did.
    after_reference: Mapping[str, Any] | None = None
    after: Mapping[str, Any] | None = None
    compare: Callable[[Mapping[str, Any]], object] | None = None

    def judge(self, name: str, actual: Array, unspecified: Array | None) -> Verdict:
        actual = convert(actual, self.value.dtype).reshape(self.value.shape)
        try:
            problem = self._call(actual, self.after)
        except DefinitionError as error:
            # It is at fault itself only if it cannot take the reference's outputs either.
            self._call(self.value, self.after_reference)
            problem = f"The comparison of {name} cannot take these values: {error}"
        if problem is None:
            return PASSED
        if not isinstance(problem, str):
            raise DefinitionError(f"the comparison of {name} must return None or a message, not {problem!r}")
        return Verdict(problem=quoted_after_first_line(problem))

    def _call(self, actual: Array, after: Mapping[str, Any] | None) -> object:
        assert self.compare is not None
        others = {} if after is None else {"after": after}
        return self.compare({**self.arguments, **others, "actual": actual, "expected": self.value})
