"""Integers that sit where kernels go wrong: on the ends of their range, near zero, and around powers of two."""

from functools import lru_cache

import numpy as np

from conformance.inputs.stream import Stream
from conformance.model.dtypes import Array

_POOL_SIZE = 1024
# Where a value stops fitting a narrower integer, or the mantissa of a float.
_WIDTHS = (7, 8, 11, 15, 16, 24, 31, 32, 53)


def uniform_integers(stream: Stream, low: Array, high: Array, shape: tuple[int, ...]) -> Array:
    """Uniform in [low, high], as int64. Unsigned arithmetic wraps, so that any range fits."""
    words = stream.words(int(np.prod(shape, dtype=np.int64))).reshape(shape)
    start, end = np.atleast_1d(low).astype(np.uint64), np.atleast_1d(high).astype(np.uint64)
    span = np.maximum(end - start + np.uint64(1), end - start)
    return np.asarray(np.atleast_1d(words) % span + start).astype(np.int64).reshape(shape)


def telling_integers(stream: Stream, low: int, high: int, count: int, thresholds: tuple[int, ...]) -> Array:
    """Half are telling values from a pool. The rest are spread over every magnitude in range, or evenly."""
    words = stream.words(count)
    pooled = _pool(low, high, thresholds)[words.view(np.uint16)[::4] % _POOL_SIZE]
    anchor = min(max(0, low), high)
    shifts = _shifts(max(high - anchor, anchor - low).bit_length())[words.view(np.uint8)[2::8]]
    scattered = words.view(np.int64) >> shifts
    if anchor:
        scattered = np.abs(scattered) + anchor if anchor > 0 else anchor - np.abs(scattered)
    elif low == 0:
        scattered = np.abs(scattered)
    kind = words.view(np.uint8)[3::8]
    if high - low < 2**32:
        scattered = np.where(
            kind < 40, words.view(np.uint32)[1::2].astype(np.int64) % (high - low + 1) + low, scattered
        )
    return np.where((kind < 128) & (scattered >= low) & (scattered <= high), scattered, pooled)


def integers_between(stream: Stream, low: Array, high: Array, shape: tuple[int, ...]) -> Array:
    """For bounds that differ by element: half are on or next to a bound, and half are uniform."""
    uniform = uniform_integers(stream, low, high, shape)
    kind = stream.words(uniform.size, np.uint8).reshape(shape) % 12
    step = (low < high).astype(np.int64)
    return np.select([kind < 2, kind < 4, kind == 4, kind == 5], [low, high, low + step, high - step], uniform)


@lru_cache(maxsize=64)
def _shifts(bit_length: int) -> Array:
    """By a random byte, the right shift that leaves a number of some length up to `bit_length`."""
    lengths = np.minimum(1 + np.arange(256) * (bit_length + bit_length // 3) // 256, max(bit_length, 1))
    return np.asarray(63 - np.minimum(lengths, 63), np.int64)


@lru_cache(maxsize=1024)
def _pool(low: int, high: int, thresholds: tuple[int, ...]) -> Array:
    anchor = min(max(0, low), high)
    groups = [
        [anchor],
        [anchor, anchor + 1, anchor + 1, anchor - 1, anchor + 2],
        [anchor + step for step in range(-3, 9)],
        [low, high, high, low + 1, high - 1],
        [sign * 2**width + step for width in _WIDTHS for sign in (1, -1) for step in (-1, 0, 1)],
        [threshold + step for threshold in thresholds for step in (-1, 0, 0, 1)],
    ]
    in_range = [kept for group in groups if (kept := [value for value in group if low <= value <= high])]
    share = -(-_POOL_SIZE // len(in_range))
    return np.concatenate([np.resize(np.array(group, np.int64), share) for group in in_range])[:_POOL_SIZE]
