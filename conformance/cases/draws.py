"""What a random op needs beyond other ops: many rows, and the same tensors with other seeds."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from conformance.cases.fitting import with_family
from conformance.cases.space import Space
from conformance.spec.call import Arguments
from conformance.spec.case import MANY_DRAWS, VARIANT, Case
from conformance.spec.op import Op

# Rows, and positions to choose from. A few positions show a small bias best, and many show a fault in a long row.
_SHAPES = ((1 << 14, 4), (1 << 17, 4), (1 << 16, 16), (1 << 14, 70), (1 << 11, 1025))
_MOST_WORK = 1 << 22
_MOST_SEEDS = 128
# A kernel may add the row to its seed, or drop the seed's lowest or highest bits.
_FIRST_STEPS = (1, 2, 1 << 16)


def draw_cases(space: Space, level: str) -> Iterator[Case]:
    op = space.op
    if not op.sampled:
        return
    outputs = [op.named[name] for name in op.sampled]
    row_sizes = [name for output in outputs for name in output.size_names if name in space.sizes]
    others = [name for tensor in op.tensors for name in tensor.size_names[-1:] if name not in row_sizes]
    plainest = space.plainest_choices()
    shapes = _SHAPES[:1] if level == "quick" else _SHAPES
    for rows, positions in shapes:
        sizes = {**dict.fromkeys(space.sizes, 2), **dict.fromkeys(others[:1], positions)}
        sizes |= dict.fromkeys(row_sizes[:1], rows)
        case = space.case({**plainest, **with_family(space, "ordinary"), **sizes, VARIANT: MANY_DRAWS})
        if case is not None and case.work <= _MOST_WORK:
            yield case


def reseeded(op: Op, case: Case, arguments: Arguments) -> list[Arguments]:
    """Return copies of the arguments with other seeds.

    Where the contract allows few rows, more seeds make up for them.
    """
    count = 1 if op.sampled else 0
    if case.params.get(VARIANT) == MANY_DRAWS:
        count = min(max(_MOST_WORK // 8 // max(case.work, 1), len(_FIRST_STEPS)), _MOST_SEEDS)
    steps = [*_FIRST_STEPS, *range(3, count)][:count]
    seeds = [each.seed for each in op.sampled.values() if each.seed]
    return [{**arguments, **{name: _other(op, name, arguments[name], step) for name in seeds}} for step in steps]


def _other(op: Op, name: str, seed: Any, step: int) -> Any:
    """Return the seed moved by `step`.

    It stays within the declared range, and is never negative where the seed was not.
    """
    value = int(np.asarray(seed).item())
    largest = np.iinfo(seed.dtype).max if isinstance(seed, np.ndarray) else max(value, 2**31 - 1)
    low, high = map(int, op.named[name].range or (min(value, 0), largest))
    other = low + (value - low + step) % (high - low + 1)
    return np.full_like(seed, other) if isinstance(seed, np.ndarray) else other
