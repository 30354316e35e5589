"""The outcome of comparing one output."""

from dataclasses import dataclass

from conformance.spec.dtypes import Array
from conformance.spec.kind import Kind


@dataclass(frozen=True)
class Verdict:
    """`share` is the worst error as a share of its limit. A failure has a `problem`, per-element `shares`, or both."""

    share: float | None = None
    problem: str | None = None
    shares: Array | None = None  # an element is wrong where this is above 1
    expected: Array | None = None
    limit: Array | None = None
    kind: Kind = Kind.VALUE  # of a failure

    @property
    def passed(self) -> bool:
        return self.problem is None and self.shares is None


PASSED = Verdict()
