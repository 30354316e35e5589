"""Masks that keep the triangles of an example's."""

import numpy as np

from conformance.model.dtypes import Array
from conformance.model.errors import Rejected


def with_same_triangles(taken: Array, example: Array) -> Array:
    """A causal mask stays one, with the last query still level with the last key."""
    if example.ndim < 2 or min(example.shape[-2:]) < 2:
        return taken
    sides = _sides(example.shape)
    parts = [np.unique(example[..., sides == side]) for side in (-1, 0, 1)]
    below, _, above = parts
    if any(len(part) != 1 for part in parts) or below == above:
        return taken
    if taken.shape[-2] > taken.shape[-1]:
        raise Rejected("a triangular mask would have more rows than columns")
    return np.broadcast_to(np.concatenate(parts)[_sides(taken.shape) + 1], taken.shape).copy()


def _sides(shape: tuple[int, ...]) -> Array:
    """-1 below the diagonal that ends in the last element, 0 on it, and 1 above it."""
    rows, columns = shape[-2:]
    return np.asarray(np.sign(np.arange(columns) - np.arange(rows)[:, None] - (columns - rows)))
