"""Symbolic sizes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from conformance.spec.expressions import ceil_div


@dataclass(frozen=True)
class Size:
    """The values that one size of an op may take.

    - `min` and `max` are the smallest and the largest value. Each may be the name of an earlier size.
    - `multiple_of` is a number that must divide the size.
    - `only` lists every allowed value.
    - `typical` lists the values to use while a case makes another size large.
    - `stretch` is the largest value for generated cases. Unlike `max`, it does not change the contract.
    """

    min: int | str = 1
    max: int | str | None = None
    multiple_of: int = 1
    only: Sequence[int] = ()
    typical: Sequence[int] = ()
    stretch: int | None = None

    def bounds(self, sizes: Mapping[str, Any]) -> tuple[int, int | None]:
        low = sizes[self.min] if isinstance(self.min, str) else self.min
        high = sizes[self.max] if isinstance(self.max, str) else self.max
        return low, high

    def allows(self, value: int, sizes: Mapping[str, Any]) -> bool:
        low, high = self.bounds(sizes)
        in_range = low <= value and (high is None or value <= high)
        return in_range and value % self.multiple_of == 0 and (not self.only or value in self.only)

    def nearest(self, value: int, sizes: Mapping[str, Any]) -> int | None:
        """The allowed value closest to `value`, or None where there is none."""
        low, high = self.bounds(sizes)
        value = max(low, value if high is None else min(value, high))
        above = ceil_div(value, self.multiple_of) * self.multiple_of
        allowed = [option for option in self.only or (above, above - self.multiple_of) if self.allows(option, sizes)]
        return min(allowed, key=lambda option: abs(option - value), default=None)

    def __str__(self) -> str:
        if self.only:
            return "one of " + ", ".join(map(str, self.only))
        span = f"at least {self.min}" if self.max is None else f"from {self.min} to {self.max}"
        return span + (f" in multiples of {self.multiple_of}" if self.multiple_of > 1 else "")
