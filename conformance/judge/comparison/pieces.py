"""Working through large arrays a piece at a time, so that temporaries stay small, and in the cache."""

from collections.abc import Callable, Iterator

import numpy as np

from conformance.spec.dtypes import FLOAT64, Array, DType

PIECE = 1 << 16


def pieces_of(*arrays: Array) -> Iterator[list[Array]]:
    """Yield the same flat piece of each array. They have one shape."""
    flat = [each.reshape(-1) for each in arrays]
    for start in range(0, flat[0].size, PIECE):
        yield [each[start : start + PIECE] for each in flat]


def in_pieces(function: Callable[..., Array], *arrays: Array, dtype: DType = FLOAT64) -> Array:
    """Apply an elementwise function, whose result has `dtype`."""
    if arrays[0].size <= PIECE:
        return np.asarray(function(*arrays))
    result = np.empty(arrays[0].shape, dtype)
    for out, *given in pieces_of(result, *arrays):
        out[...] = function(*given)
    return result
