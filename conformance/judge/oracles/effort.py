"""How many runs of a reference a limit rests on. More runs only widen it, so they are made only where they matter."""

from collections.abc import Iterable
from enum import Enum, auto

# One run settles a pass only up to this share of its limit. So any larger share in the results is a final one.
_CLEAR_PASS = 0.5
#: An error of more than this many limits is no matter of rounding.
NEAR_MISS = 16


class Effort(Enum):
    ONE_RUN = auto()  # one nudged run, and none of the probes that widen a limit
    USUAL = auto()
    MANY_RUNS = auto()  # many more runs, for a kernel that is just past its limit


def are_clear_passes(shares: Iterable[float | None]) -> bool:
    """Return whether one run settles these passes. Each share is an output's worst error, over its limit."""
    return all(share is None or share <= _CLEAR_PASS for share in shares)


def are_near_misses(shares: Iterable[float | None]) -> bool:
    """Return whether some failure is close enough for more runs. Each share is its worst error, over its limit."""
    return any(share is not None and 1 < share <= NEAR_MISS for share in shares)
