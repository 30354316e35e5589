"""An expectation, as plain data, and the rules that judge actual values against one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from conformance.comparison import elementwise, topk
from conformance.comparison.verdict import PASSED, Verdict
from conformance.model.dtypes import Array, DType, convert
from conformance.model.errors import DefinitionError
from conformance.model.text import quoted_after_first_line


class Rule(Protocol):
    def judge(self, name: str, actual: Array, unspecified: Array | None) -> Verdict:
        """`actual` has the expected shape and dtype."""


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

    def judge(self, name: str, actual: Array) -> Verdict:
        form = elementwise.compare_form(actual, self.shape, self.dtype)
        return self.rule.judge(name, actual, self.unspecified) if form.passed else form


@dataclass(frozen=True)
class Unknown:
    """Stands in for the expectation of an output that nothing gives."""

    reason: str


#: By rank, and then by output.
Expectations = Sequence[Mapping[str, Expectation | Unknown]]


@dataclass(frozen=True)
class SameBits:
    value: Array

    def judge(self, name: str, actual: Array, unspecified: Array | None) -> Verdict:
        return elementwise.compare_exactly(actual, self.value, unspecified)


@dataclass(frozen=True)
class Within:
    """The limit may be stated or calibrated."""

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
    """`scores` and `slack` have a row for each row of the output."""

    scores: Array
    slack: Array
    padding: int

    def judge(self, name: str, actual: Array, unspecified: Array | None) -> Verdict:
        if not actual.size:
            return PASSED
        return topk.compare_top_k(name, actual, self.scores, self.slack, self.padding, unspecified)


@dataclass(frozen=True)
class UsersOwn:
    """A function cannot come back from a worker, so the runner finds it again by `op` and `output`."""

    op: str
    output: str
    value: Array
    arguments: Mapping[str, Any]
    compare: Callable[[Mapping[str, Any]], object] | None = None

    def judge(self, name: str, actual: Array, unspecified: Array | None) -> Verdict:
        assert self.compare is not None
        actual = convert(actual, self.value.dtype).reshape(self.value.shape)
        problem = self.compare({**self.arguments, "actual": actual, "expected": self.value})
        if problem is None:
            return PASSED
        if not isinstance(problem, str):
            raise DefinitionError(f"the comparison of {name} must return None or a message, not {problem!r}")
        return Verdict(problem=quoted_after_first_line(problem))
