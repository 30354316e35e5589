"""How an op asks for one output to be compared, where the default does not fit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from conformance.model.dtypes import Array


@dataclass(frozen=True)
class Exact:
    """Every bit must match, except that any NaN equals any NaN."""


@dataclass(frozen=True)
class Tolerance:
    """Each element may be off by `atol + rtol * |expected|`."""

    rtol: float = 0.0
    atol: float = 0.0

    def __str__(self) -> str:
        return f"rtol={self.rtol:g}, atol={self.atol:g}"


@dataclass(frozen=True)
class Allowance:
    """What a kernel may do beyond the calibrated limit.

    `floor` is an absolute error that every element may have. With `narrow_accumulator`, a long sum may be kept in the
    half type of its inputs.
    """

    floor: float = 0.0
    narrow_accumulator: bool = False

    def __or__(self, other: "Allowance") -> "Allowance":
        return Allowance(max(self.floor, other.floor), self.narrow_accumulator or other.narrow_accumulator)

    def __str__(self) -> str:
        parts = [f"a floor of {self.floor:g}"] if self.floor else []
        if self.narrow_accumulator:
            parts.append("a narrow accumulator")
        return " and ".join(parts)


@dataclass(frozen=True)
class TopK:
    """The last axis holds the positions of the highest scores, in any order, and then `padding`.

    `scores` takes any of the op's arguments by name. It returns a row of scores for each row of the output, with
    NaN at positions that may not be chosen. Where a score is a float32 sum, it returns a pair: the scores and the
    sums of their terms' magnitudes, which set how far rounding can move them.
    """

    scores: Callable[..., Array | tuple[Array, Array]]
    padding: int = -1


@dataclass(frozen=True)
class Quantized:
    """The reference gives unrounded values, which the kernel rounds and saturates to the integer `dtype`.

    With `when`, that holds only in calls where the argument of that name is not None.
    """

    dtype: Any
    when: str | None = None


@dataclass(frozen=True)
class Follows:
    """The output depends on a free choice in the outputs `leaders`, such as the indices of a top-k.

    `value` takes the kernel's own leaders, and any of the op's arguments, by name. It returns what the output should
    then be, and is calibrated like a reference. A name in its place means that argument's elements at the leader's
    positions, along the last axis.
    """

    leaders: str | Sequence[str]
    value: Callable[..., Array] | str

    @property
    def names(self) -> tuple[str, ...]:
        return (self.leaders,) if isinstance(self.leaders, str) else tuple(self.leaders)


@dataclass(frozen=True)
class AnyOrder:
    """The slices along `axis` may come in any order. The axes before it are kept apart."""

    axis: int = -1


@dataclass(frozen=True)
class Sampled:
    """Each element is a position that is drawn at random, independently of the others.

    `weights` takes any of the op's arguments by name. It returns the output's shape with one more axis, along which
    each position has a weight in proportion to its chance. `seed` names the integer argument that decides the draws.
    """

    weights: Callable[..., Array]
    seed: str | None = None


#: Takes `actual`, `expected`, `after` and any of the op's arguments by name. Returns None or what is wrong.
CustomComparison: TypeAlias = Callable[..., str | None]
Comparison: TypeAlias = Exact | Tolerance | TopK | Quantized | Follows | AnyOrder | Sampled | CustomComparison


def is_quantized(comparison: Comparison | None, arguments: Mapping[str, Any]) -> bool:
    return isinstance(comparison, Quantized) and (comparison.when is None or arguments[comparison.when] is not None)
