"""What some example calls show about an op's inputs. Each property is taken for a precondition."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from conformance.model.call import Arguments
from conformance.model.dtypes import Array
from conformance.model.sizes import Size

# The parameters of a varied case other than its sizes. Each has the plainest value first.
EXAMPLE, FLAGS, INTEGERS, SCALARS = "example", "flags", "integers", "scalars"
#: For `INTEGERS`: whole rows of the example, new values in new combinations, or small ones before those.
ROWS, MIXED, GROWING = "rows", "mixed", "growing"
#: Also for `INTEGERS`, in a few cases only: every length at its bound.
LONGEST = "longest"
#: For `FLAGS`, which names a tensor and one of these.
FLAG_SETTINGS = {
    "all": "all set",
    "none": "all clear",
    "most": "mostly set",
    "one": "set in one place",
    "all-but-one": "clear in one place",
}


class Norm(Enum):
    SUM = "rows that sum to 1"
    LENGTH = "rows of length 1"
    LOGARITHMS = "rows of log-probabilities"


@dataclass(frozen=True)
class Floats:
    low: float = float("-inf")
    high: float = float("inf")
    is_never_zero: bool = False
    is_sorted: bool = False
    norm: Norm | None = None
    is_special: bool = False  # a mask, a constant or a table: only the example's own values are used

    def __str__(self) -> str:
        if self.is_special:
            return "only the example's values"
        words = []
        if self.high - self.low < float("inf") or self.has_one_sign:
            words.append(f"from {self.low:g} to {self.high:g}")
        if self.is_sorted:
            words.append("sorted")
        if self.norm:
            words.append(self.norm.value)
        return ", ".join(words)

    @property
    def is_symmetric(self) -> bool:
        return self.low == -self.high and not self.is_sorted and self.norm is None

    @property
    def has_one_sign(self) -> bool:
        return self.low >= 0 or self.high <= 0


@dataclass(frozen=True)
class Integers:
    """`low` and `high` leave the sentinel out. Expressions are of sizes and of integer scalars."""

    low: int
    high: int
    sentinel: int | None = None
    is_padded: bool = False  # the sentinels are at the ends of the rows
    bounds: tuple[str, ...] = ()  # no value exceeds any of these expressions
    least: str | None = None  # no value is below this expression
    longest_gap: str | None = None  # between two neighbours, where it is sorted
    is_index: bool = False  # then 0 is valid, whether or not an example has it
    is_distinct: bool = False  # in the whole tensor
    has_distinct_rows: bool = False
    apart_from: str | None = None  # an earlier tensor with the same bounds, and no value in common
    is_sorted: bool = False
    filled_by: tuple[str, str] | None = None  # lengths and a block size, which say where the padding starts
    large: int | None = None  # it is only copied or added, so it may be this large
    is_threshold: bool = False  # one number, at which an output flips

    @property
    def is_of_a_piece(self) -> bool:
        """Whether its values depend on each other, so that none can be changed alone."""
        return self.is_distinct or self.is_sorted or self.apart_from is not None

    def __str__(self) -> str:
        words = [f"at most {' and '.join(each.removesuffix(' * 1') for each in self.bounds)}"] if self.bounds else []
        lengths = self.filled_by[0] if self.filled_by else None
        flags = {
            f"at least {self.least}": self.least,
            f"padded with {self.sentinel}": self.sentinel is not None,
            "distinct": self.is_distinct,
            "distinct in each row": self.has_distinct_rows and not self.is_distinct,
            f"apart from {self.apart_from}": self.apart_from,
            "sorted": self.is_sorted,
            f"in steps of at most {self.longest_gap}": self.longest_gap,
            f"as long as {lengths} needs": self.filled_by,
            "only copied or added": self.large,
            "a threshold": self.is_threshold,
        }
        return ", ".join([*words, *(text for text, holds in flags.items() if holds)])


@dataclass(frozen=True)
class RunningSum:
    """Of another tensor's values, or of what they leave of `total`."""

    lengths: str
    starts_at_zero: bool
    total: str | None = None

    def of(self, lengths: Array, total: int) -> Array:
        sums = np.cumsum(total - lengths if self.total else lengths, dtype=np.int64)
        return np.append(0, sums) if self.starts_at_zero else sums

    def __str__(self) -> str:
        terms = f"{self.total} - {self.lengths}" if self.total else self.lengths
        return f"the running sum of {terms}"


@dataclass(frozen=True)
class Owners:
    """Each slot's number, as many times as its length."""

    lengths: str

    def __str__(self) -> str:
        return f"the slot of each item of {self.lengths}"


@dataclass(frozen=True)
class AtMost:
    """In each row, `first + margin <= second`. With `total`, `first + second <= total`."""

    first: str
    second: str
    margin: int = 0
    total: str | None = None

    def __str__(self) -> str:
        if self.total:
            return f"{self.first} + {self.second} <= {self.total}"
        return f"{self.first} {'<' if self.margin else '<='} {self.second}"


@dataclass(frozen=True)
class Never:
    """No row has this combination of `first` and `second` being zero or not."""

    first: str
    first_is_zero: bool
    second: str
    second_is_zero: bool

    def __str__(self) -> str:
        condition = f"{self.first} {'==' if self.first_is_zero else '!='} 0"
        return f"{self.second} {'!=' if self.second_is_zero else '=='} 0 if {condition}"


@dataclass(frozen=True)
class Pattern:
    examples: Sequence[Arguments]  # all of one form; the sizes were measured on the first
    axes: Mapping[str, tuple[str | None, ...]]  # by tensor, the size of each axis that may vary
    lengths: Mapping[str, int]  # of every size, in the first example
    example_ids: Sequence[str] = ()
    sizes: Mapping[str, Size] = field(default_factory=dict)  # those that a case chooses
    derived: Mapping[str, str] = field(default_factory=dict)
    measured: Mapping[str, str] = field(default_factory=dict)
    equals: Mapping[str, str] = field(default_factory=dict)  # by scalar, or by tensor of one integer
    floats: Mapping[str, Floats] = field(default_factory=dict)
    integers: Mapping[str, Integers] = field(default_factory=dict)
    formulas: Mapping[str, RunningSum | Owners] = field(default_factory=dict)
    relations: Sequence[AtMost | Never] = ()
    kept: frozenset[str] = frozenset()  # arguments that stay as given
    numpy_scalars: Mapping[str, type] = field(default_factory=dict)  # `examples` holds Python's numbers for these
    quadratic: tuple[str, ...] = ()  # sizes whose square the reference's work grows with

    @property
    def lengths_of_tables(self) -> list[str]:
        """The lengths that count a table's blocks, and so reach beyond any one size."""
        products = (name for name, form in self.integers.items() if form.bounds and " * " in form.bounds[0])
        return [name for name in products if not self.integers[name].is_index and not self.integers[name].is_of_a_piece]

    def arrays_of(self, name: str) -> list[Array]:
        """One for each example."""
        return [example[name] for example in self.examples]

    def axis_of(self, size: str) -> str | None:
        """Such as `x.shape[1]`."""
        places = (f"{name}.shape[{axes.index(size)}]" for name, axes in self.axes.items() if size in axes)
        return next(places, None)
