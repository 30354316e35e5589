"""Integers that sit where kernels go wrong: on the ends of their range, near zero, and around powers of two."""

from functools import lru_cache

import numpy as np

from conformance.cases.stream import Stream
from conformance.spec.dtypes import Array
from conformance.spec.expressions import ceil_div

_POOL_SIZE = 1024
# Of the 256 values of a random byte, this many give a scattered integer, and this many of those an evenly spread one.
_SCATTERED_KINDS, _EVEN_KINDS = 128, 40
# Where a value stops fitting a narrower integer, or the mantissa of a float.
_WIDTHS = (7, 8, 11, 15, 16, 24, 31, 32, 53)


def uniform_integers(stream: Stream, low: Array, high: Array, shape: tuple[int, ...]) -> Array:
    """Uniform in [low, high], as int64. Unsigned arithmetic wraps, so that any range fits."""
    words = stream.words(int(np.prod(shape, dtype=np.int64))).reshape(shape)
    start, end = np.atleast_1d(low).astype(np.uint64), np.atleast_1d(high).astype(np.uint64)
    # For the whole range of int64, adding one wraps to zero. The maximum then takes a span that is one short.
    span = np.maximum(end - start + np.uint64(1), end - start)
    return np.asarray(np.atleast_1d(words) % span + start).astype(np.int64).reshape(shape)


def telling_integers(stream: Stream, low: int, high: int, count: int, thresholds: tuple[int, ...]) -> Array:
    """Return integers of which half come from a pool of boundary values.

    The rest are spread over every magnitude in range, or evenly.
    """
    # One random 64-bit word serves each element. Its parts make the separate choices below.
    words = stream.words(count)
    pool_choice = words.view(np.uint16)[::4]  # bytes 0 and 1
    length_choice = words.view(np.uint8)[2::8]  # byte 2
    kind = words.view(np.uint8)[3::8]  # byte 3
    even_choice = words.view(np.uint32)[1::2]  # bytes 4 to 7

    pooled = _pool(low, high, thresholds)[pool_choice % _POOL_SIZE]
    scattered = _of_every_magnitude(words, length_choice, low, high)
    if high - low < 2**32:
        evenly_spread = even_choice.astype(np.int64) % (high - low + 1) + low
        scattered = np.where(kind < _EVEN_KINDS, evenly_spread, scattered)
    in_range = (scattered >= low) & (scattered <= high)
    return np.where((kind < _SCATTERED_KINDS) & in_range, scattered, pooled)


def _of_every_magnitude(words: Array, length_choice: Array, low: int, high: int) -> Array:
    """Numbers of a random bit length, measured from the end of the range that is nearest to zero."""
    anchor = _nearest_to_zero(low, high)
    longest = max(high - anchor, anchor - low).bit_length()
    # A right shift shortens a signed number, and keeps its sign.
    signed = words.view(np.int64) >> _shifts(longest)[length_choice]
    if low >= 0:
        return np.asarray(anchor + np.abs(signed))
    if high < 0:
        return np.asarray(anchor - np.abs(signed))
    return np.asarray(signed)


def _nearest_to_zero(low: int, high: int) -> int:
    return min(max(0, low), high)


def distinct_integers(stream: Stream, low: int, high: int, rows: int, count: int) -> Array:
    """Return rows of distinct integers in random order.

    Half of the rows hold both ends of the range, where they have room.
    """
    # Sorted draws from a shorter range become distinct when 0, 1, 2 and so on are added to them.
    drawn = np.sort(uniform_integers(stream, np.asarray(low), np.asarray(high - max(count - 1, 0)), (rows, count)))
    drawn += np.arange(count)
    if count > 1:
        has_ends = stream.words(rows, np.uint8) % 2 == 0
        drawn[has_ends, 0], drawn[has_ends, -1] = low, high
    order = np.argsort(stream.words(rows * count).reshape(rows, count), kind="stable")
    return np.take_along_axis(drawn, order, axis=-1)


def integers_between(stream: Stream, low: Array, high: Array, shape: tuple[int, ...]) -> Array:
    """For bounds that differ by element: half are on or next to a bound, and half are uniform."""
    uniform = uniform_integers(stream, low, high, shape)
    kind = stream.words(uniform.size, np.uint8).reshape(shape) % 12
    step = (low < high).astype(np.int64)
    return np.select([kind < 2, kind < 4, kind == 4, kind == 5], [low, high, low + step, high - step], uniform)


@lru_cache(maxsize=64)
def _shifts(bit_length: int) -> Array:
    """By a random byte, the right shift that leaves a number of some length up to `bit_length`."""
    # Lengths run a third past the longest and are then capped, so a quarter of the numbers have the full length.
    lengths = np.minimum(1 + np.arange(256) * (bit_length + bit_length // 3) // 256, max(bit_length, 1))
    return np.asarray(63 - np.minimum(lengths, 63), np.int64)


@lru_cache(maxsize=1024)
def _pool(low: int, high: int, thresholds: tuple[int, ...]) -> Array:
    anchor = _nearest_to_zero(low, high)
    groups = [
        [anchor],
        [anchor, anchor + 1, anchor + 1, anchor - 1, anchor + 2],
        [anchor + step for step in range(-3, 9)],
        [low, high, high, low + 1, high - 1],
        [sign * 2**width + step for width in _WIDTHS for sign in (1, -1) for step in (-1, 0, 1)],
        [threshold + step for threshold in thresholds for step in (-1, 0, 0, 1)],
    ]
    in_range = [kept for group in groups if (kept := [value for value in group if low <= value <= high])]
    share = ceil_div(_POOL_SIZE, len(in_range))
    return np.concatenate([np.resize(np.array(group, np.int64), share) for group in in_range])[:_POOL_SIZE]
