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
ADDED = "(added)"  # beyond the cases that a level chooses among
HOLDS = "holds"  # a variant such as `holds=50257`: integers have this value often, where it is valid
LARGE = "large"  # left out where each element is costly, as in an interpreter

#: The kinds of input that `--probe` adds.
PROBE_KINDS = (STRIDED, OFFSET, BROADCAST, EMPTY, NONFINITE)

#: A parameter that changes how inputs are drawn. An op's own `inputs` function need not know of it.
VARIANT = "(variant)"
DOMINANT = "dominant"  # one value in each row stands moderately above the rest
ZERO_ROWS = "zero-rows"  # some rows are all zeros, as those of padding tokens are
MANY_DRAWS = "many-draws"  # enough rows and seeds to show the frequencies of a random op
ALL_GIVEN = "all-given"  # no optional tensor is None
SMALL_SCALARS = "small-scalars"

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


@dataclass(frozen=True)
class Case:
    """`params` holds sizes, choices, `dtype` and the value family (`values`). A stored case has a `path` instead."""

    id: str
    params: Mapping[str, Any] = field(default_factory=dict)
    tags: frozenset[str] = frozenset()
    work: int = 0
    path: Path | None = None
    promised: bool = True  # otherwise the reference may reject it, and the kernel may refuse it
