"""One point of an op's input space."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

LEVELS = ("quick", "standard", "full")
FAMILIES = ("ordinary", "same-signed", "rising", "tiny", "huge", "huge-negative", "tied", "nearly-tied")

# Tags that the framework sets. Ops add their own, such as `dirty-padding`.
STRIDED = "strided"
OFFSET = "offset"
BROADCAST = "broadcast"
NONFINITE = "nonfinite"
EMPTY = "empty"
COLUMNS = "columns"
DEFAULTS = "defaults"
EXTREME = "extreme"
PRODUCTION = "production"
GIVEN = "(given)"  # an example call, exactly as it was given
GIANT = "giant"  # also the id of that one case
GIANT_POOL = "giant-pool"  # the id of another case with that tag
SEARCH = "search"  # also the id of that one case, which stands for all the tries of the search
RECORDED = "(recorded)"  # a varied case that a recording holds whole
ADDED = "(added)"  # beyond the cases that a level chooses among
FROM_SOURCE = "(from the source)"  # made for a constant or a branch of the kernel or its reference
HOLDS = "holds"  # a variant such as `holds=50257`: integers have this value often, where it is valid

#: The kinds of input that `--probe` adds.
PROBE_KINDS = (STRIDED, OFFSET, BROADCAST, EMPTY, NONFINITE)

#: A parameter that changes how inputs are drawn. An op's own `inputs` function need not know of it.
VARIANT = "(variant)"
DOMINANT = "dominant"  # one value in each row stands moderately above the rest
ZERO_ROWS = "zero-rows"  # some rows are all zeros, as those of padding tokens are
TWO_TOKENS = "two-tokens"  # integers from a wide range have one of two values, so that they match
MANY_DRAWS = "many-draws"  # enough rows and seeds to show the frequencies of a random op
ALL_GIVEN = "all-given"  # no optional tensor is None
SMALL_SCALARS = "small-scalars"
FORM = "form"  # with the id of one of the op's other forms
THEN = "then"  # such as `then=causal=True`: the second call has the same tensors, and only this scalar changes

#: The value of an argument's parameter where the case leaves it as in the op's `around`.
USUAL = "usual"
#: The edges of an optional tensor.
LEFT_OUT, PRESENT = "None", "given"
#: The parameter that says which rows of their examples the `RowsOf` tensors take, and its edges.
SLOTS, ALIKE, LONE = "(slots):", "alike", "lone"


def edge_param(argument: str) -> str:
    """Return the parameter that names the edge of an argument's domain. No size or choice can have this name."""
    return f"{argument}:"


def is_edge_param(param: str) -> bool:
    return param.endswith(":")


#: Among the values of an `Edit`: a bound that the source was asked for.
LOWEST, HIGHEST = "lowest", "highest"


@dataclass(frozen=True)
class Edit:
    """A change to one in `one_in` of a case's random sources.

    A `share` of the integers and flags that they give get one of the `values`. With no values, all are drawn again.
    """

    salt: int
    one_in: int
    share: float
    values: tuple[int | str, ...]


@dataclass(frozen=True)
class Edits:
    """How the search came from one set of inputs of the case `origin` to those of another case."""

    origin: str
    input_set: int
    changes: tuple[Edit, ...] = ()
    variables: tuple[str, ...] = ()  # of the environment, which are set to 1


@dataclass(frozen=True)
class Case:
    """One point of an op's input space.

    `params` holds sizes, choices, `dtype` and the value family (`values`). A stored case has a `path` instead.
    """

    id: str
    params: Mapping[str, Any] = field(default_factory=dict)
    tags: frozenset[str] = frozenset()
    work: int = 0
    path: Path | None = None
    promised: bool = True  # otherwise the reference may reject it, and the kernel may refuse it
    edits: Edits | None = None

    @property
    def is_the_users(self) -> bool:
        """Whether the user gave this call. It then runs at any size, even where each element is costly."""
        return GIVEN in self.tags or (self.path is not None and RECORDED not in self.tags)

    @property
    def stream_key(self) -> str:
        """The key of its random values.

        A case of the search has its origin's, until shrinking asks for another draw.
        """
        return self.id if self.edits is None else f"{self.edits.origin}{self.params.get('draw', '')}"


SEARCH_CASE = Case(SEARCH, tags=frozenset({SEARCH}))
