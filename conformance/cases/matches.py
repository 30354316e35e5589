"""Cases in which the tokens of several tensors match.

Tokens from a wide range never match by chance, and a stop sequence needs several matches in a row. So here every such
tensor has the same two values.
"""

from collections.abc import Iterator
from typing import Any

from conformance.cases.domains.integers import Ints
from conformance.cases.space import Space
from conformance.spec.case import TWO_TOKENS, VARIANT
from conformance.spec.op import Op

_WIDE_RANGE, _MANY = 16, 70


def two_tokens(op: Op) -> dict[str, Ints]:
    """Return the domain that each tensor of tokens has in such a case, and each scalar that may be a token."""
    ranges = {
        name: range(domain.low, domain.high)
        for name, domain in op.domains.items()
        if isinstance(domain, Ints) and not (domain.distinct or domain.sorted)
        if isinstance(domain.low, int) and isinstance(domain.high, int) and domain.high - domain.low > _WIDE_RANGE
    }
    low = max([1, *(each.start for each in ranges.values())])
    return {name: Ints(low, low + 1) for name, each in ranges.items() if low in each}


def steps_with_matches(space: Space) -> Iterator[dict[str, Any]]:
    """Yield the steps of the cases with matching tokens.

    Which size counts the slots is not known, so each is large in turn.
    """
    if len(names := two_tokens(space.op)) > 1 and any(space.op.named[name].is_tensor for name in names):
        sizes = dict.fromkeys(size for name in names for size in space.op.named[name].size_names if size in space.sizes)
        yield from ({VARIANT: TWO_TOKENS, **each} for each in ({}, *({size: _MANY} for size in sizes)))
