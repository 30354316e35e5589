"""How an op asks for one output to be compared, where the default does not fit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from conformance.spec.dtypes import Array


@dataclass(frozen=True)
class Exact:
    """Every bit of the output must match, except that any NaN is equal to any NaN.

    The reference then runs in the declared dtypes, and not in wider ones.
    """


@dataclass(frozen=True)
class Tolerance:
    """Each element may be off by `atol + rtol * abs(expected)`. This replaces the calibrated limit.

    `rtol` is the relative tolerance, and `atol` is the absolute tolerance.
    """

    rtol: float = 0.0
    atol: float = 0.0

    def __str__(self) -> str:
        return f"rtol={self.rtol:g}, atol={self.atol:g}"


@dataclass(frozen=True)
class Allowance:
    """An error that a kernel may have on top of the calibrated limit.

    - `floor` is an absolute error that every element may have.
    - With `narrow_accumulator`, the kernel may keep a long sum in the 16-bit dtype of its inputs.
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
    """The last axis of the output holds the positions of the highest scores, in any order.

    - `scores` is a function that takes any of the op's arguments by name. It returns a row of scores for each row of
      the output, with NaN at the positions that must not be chosen. If a score is a float32 sum, it returns a pair: the
      scores, and the sums of the absolute values of their terms. Those sums say how far rounding can move a score.
    - `padding` is the value that fills the end of a row when too few positions can be chosen.
    """

    scores: Callable[..., Array | tuple[Array, Array]]
    padding: int = -1


@dataclass(frozen=True)
class Quantized:
    """The reference gives unrounded values, and the kernel rounds and saturates them to integers.

    - `dtype` is the dtype of those integers.
    - `when` names an argument. The output is then quantized only in the calls where that argument is not `None`.
    """

    dtype: Any
    when: str | None = None


@dataclass(frozen=True)
class Follows:
    """The output depends on a free choice that the kernel made in other outputs, such as the indices of a top-k.

    - `leaders` is the name of that other output, or a list of such names.
    - `value` is a function that returns what the output should then be. It takes the kernel's own leaders, and any of
      the op's arguments, by name. It is calibrated like a reference. With one leader, it may be the name of a tensor
      argument instead. The output must then hold that tensor's elements at the leader's positions, along the last axis.
    """

    leaders: str | Sequence[str]
    value: Callable[..., Array] | str

    @property
    def names(self) -> tuple[str, ...]:
        return (self.leaders,) if isinstance(self.leaders, str) else tuple(self.leaders)


@dataclass(frozen=True)
class AnyOrder:
    """The slices of the output along `axis` may come in any order.

    The axes before `axis` keep their order, and each index into them is compared by itself.
    """

    axis: int = -1


@dataclass(frozen=True)
class Sampled:
    """Each element of the output is a position that is drawn at random, independently of the others.

    - `weights` is a function that takes any of the op's arguments by name. It returns an array with the output's shape
      and one more axis. Along that axis, each position has a weight in proportion to its chance.
    - `seed` names the integer argument that decides the draws. Without it, every call must be independent of the
      others.
    """

    weights: Callable[..., Array]
    seed: str | None = None


#: Takes `actual`, `expected`, `after` and any of the op's arguments by name. Returns None or what is wrong.
CustomComparison: TypeAlias = Callable[..., str | None]
Comparison: TypeAlias = Exact | Tolerance | TopK | Quantized | Follows | AnyOrder | Sampled | CustomComparison


def is_quantized(comparison: Comparison | None, arguments: Mapping[str, Any]) -> bool:
    return isinstance(comparison, Quantized) and (comparison.when is None or arguments[comparison.when] is not None)
