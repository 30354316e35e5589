"""Inputs that the attention ops share: queries and keys whose scores belong to the case's value family."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from conformance import Draw

Array = NDArray[Any]

# Past where exp overflows, yet small enough that half an ulp of an input moves a score by less than one.
_LARGE_SCORES = {"float16": (100, 400), "bfloat16": (100,), "float32": (100, 800, 20_000)}
# Past float16's range, and past the constants that kernels use in place of minus infinity.
_VAST_SCORES = {"float16": (2e4, 1e5), "bfloat16": (1e5, 4e9), "float32": (1e5, 4e9)}


def softmax_scale(draw: Draw, head_size: int) -> float:
    usual = 1 / math.sqrt(head_size)
    return 1.0 if draw.has("defaults") else float(draw["scale"].pick([usual, usual, 0.38888, 1.0, 0.125]))


def query_and_key(
    draw: Draw, names: tuple[str, str], head_size: int, scale: float, along: Array, dtype: str
) -> tuple[Array, Array]:
    """The last axis of each holds whole heads. `along` broadcasts to the key: how far along its sequence each is."""
    queries, keys = (draw[name].shaped(*draw[name].shape, dtype=np.float32) for name in names)
    if draw.family in ("tied", "nearly-tied"):
        return queries.floats("tied") * _power_of_two_near(1 / (scale * math.sqrt(head_size))), draw[names[1]].floats()
    if draw.family == "rising":
        slope = 12 / (scale * head_size)
        return queries.normal(1, 0.25), (keys.normal(0, 0.02) + (along - 0.5).astype(np.float32)) * np.float32(slope)
    query = queries.normal(0, _spread(draw) / (scale * math.sqrt(head_size)))
    if draw.family not in ("huge", "huge-negative"):
        return query, draw[names[1]].normal()
    key, sign = keys.normal(), 1 if draw.family == "huge" else -1
    # The first element of each head carries the offset. Each call of a case takes the other kind.
    score = draw["spread"].pick((_VAST_SCORES if draw.call % 2 else _LARGE_SCORES)[dtype])
    query[..., ::head_size] = math.sqrt(score / scale)
    if draw.call % 2:
        # At this size rounding decides any close contest, so the first position wins by a clear margin.
        key[...] = 0
        key[..., ::head_size] = math.sqrt(score / scale) * (sign + 0.25 * (along == 0))
    else:
        key[..., ::head_size] = math.sqrt(score / scale) * sign
    return query, key


def values(draw: Draw, name: str) -> Array:
    """Equal values would hide wrong weights, and huge ones would overflow partial results that a kernel may round."""
    return draw[name].floats(draw.family if draw.family in ("same-signed", "tiny") else "ordinary")


def mask(draw: Draw, name: str) -> Array:
    """True is masked out. Every row keeps a position, and some rows lose whole tiles from either end."""
    source = draw[name].shaped(*draw[name].shape, dtype=np.int64)
    batch, rows, length = source.shape
    columns = np.arange(length)
    kept = source.shaped(batch, rows, 1).integers(np.zeros(1, int), length - 1)
    causal = np.broadcast_to(columns > np.arange(rows)[:, None] + max(length - rows, 0), source.shape)
    styles = [causal, columns < kept, columns > kept, source.flags(0.5), source.flags(0.9)]
    masked = source.pick(styles)
    return np.asarray(masked if masked is causal else masked & (columns != kept))


def _spread(draw: Draw) -> float:
    """The standard deviation of a row's scores."""
    if draw.family == "same-signed":
        # Nearly equal weights make a row's sum as large as its length.
        return 2.0**-8 if draw.call == 1 else 0.25
    # Beside a large offset, a kernel that merges by log-sum-exp rightly loses the tail of a peaked row.
    return 0.5 if draw.has("extreme") else float(draw["spread"].pick([1, 1, 2, 4]))


def _power_of_two_near(value: float) -> np.float32:
    return np.float32(math.ldexp(1, math.frexp(value)[1]))
