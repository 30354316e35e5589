"""What the rest of the package needs to know of a domain. The domains themselves are in `cases.domains`."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol


class Domain(Protocol):
    """The valid values of one argument. Its repr is its source."""

    @property
    def high(self) -> Any:
        """The bound of a value, or of a segment's length: a number, an expression or None."""

    def draw(self, drawing: Any) -> Any:
        """Return plain values."""

    def edges(self, usual: Any, is_tensor: bool) -> Sequence[str]:
        """Name the ways in which valid values can differ from the plain ones of `usual`."""

    def step(self, edge: str, values: Any, drawing: Any) -> Any:
        """Return the values, moved to one of the edges."""

    def expressions(self) -> Iterator[str]:
        """Yield the expressions that it evaluates."""
