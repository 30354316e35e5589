"""Where a tensor lies in its buffer, and the guard values that fill the rest."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from conformance.cases.probing import CHANNELS_LAST, ZERO_STRIDES, repeats_along
from conformance.cases.stream import Stream
from conformance.spec.dtypes import Array, DType, bits, float_format, is_float
from conformance.spec.memory import ORDER, reach
from conformance.spec.placeholders import dense_strides

# A multiple of every device's alignment.
_GUARD_STEP = 4096
_MOST_GUARD_BYTES = 1 << 16
_PATTERN_BYTES = 1 << 16
_ROW_PADDING = 3


@dataclass(frozen=True)
class Layout:
    """Where a tensor lies in its buffer. Counts are in elements, and `strides` is None for a dense tensor."""

    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    offset: int  # of its lowest element
    span: int
    length: int

    @property
    def first(self) -> int:
        """The offset of its first element, which is not the lowest where a stride is negative."""
        return self.offset + (reach(self.shape, self.strides)[0] if self.strides else 0)

    def tensor_in(self, buffer: Array) -> Array:
        if self.strides is None:
            return buffer[self.offset : self.offset + self.span].reshape(self.shape)
        size = buffer.itemsize
        return np.ndarray(self.shape, buffer.dtype, buffer, self.first * size, [step * size for step in self.strides])

    def fill(self, array: Array, name: str, variant: int) -> Array:
        """A buffer's contents: the tensor, and guard values everywhere else."""
        pattern = _guard_pattern(array.dtype, name, variant)
        if self.length <= len(pattern):
            buffer = pattern[: self.length].copy()
        elif self.strides is None:
            buffer = np.empty(self.length, array.dtype)
            buffer[: self.offset] = np.resize(pattern, self.offset)
            buffer[self.offset + self.span :] = np.resize(pattern, self.length - self.offset - self.span)
        else:
            buffer = self.guards(array.dtype, name, variant)
        self.tensor_in(buffer)[...] = array.reshape(self.shape)
        return buffer

    def guards(self, dtype: DType, name: str, variant: int) -> Array:
        """A buffer of guard values alone."""
        return np.resize(_guard_pattern(dtype, name, variant), self.length)

    def describe_damage(self, name: str, before: Array, after: Array) -> tuple[str, bool]:
        """Where two buffers with the same tensor differ, and whether that reaches an end of the buffer."""
        changed = np.flatnonzero(bits(before) != bits(after))
        end = self.offset + self.span
        parts = []
        for where, distances in (
            ("before the start", self.offset - changed[changed < self.offset]),
            ("past the end", changed[changed >= end] - end + 1),
        ):
            if distances.size:
                low, high = distances.min(), distances.max()
                distance = f"{low}" if low == high else f"{low} to {high}"
                parts.append(f"{distances.size:,} written {where} of {name} (at distance {distance})")
        if gaps := int(((changed >= self.offset) & (changed < end)).sum()):
            parts.append(
                f"{gaps:,} written in the gaps between the elements of {name}, whose strides are {self.strides}"
            )
        escaped = bool(changed[0] == 0 or changed[-1] == self.length - 1)
        return f"Elements outside the tensor changed: {'; '.join(parts)}. Its shape is {list(self.shape)}.", escaped


@lru_cache(maxsize=1024)
def layout_for(
    shape: tuple[int, ...],
    itemsize: int,
    kind: str | tuple[int, ...] | None,
    has_guards: bool = True,
    start: int = 0,
    least_guard_bytes: int = 0,
) -> Layout:
    """Return the layout of a tensor between its guard zones. `start` is added to the offset.

    `kind` is `column`, `offset`, `transposed`, `padded`, `spaced`, `sliced`, `channels-last`, `broadcast`,
    `expanded`, `filled`, the strides, or None. It may also be the order of the axes in memory, such as `order=1,0`.
    """
    row_bytes = math.prod(shape[1:]) * itemsize
    guard_bytes = min(math.ceil(max(2 * row_bytes, 1) / _GUARD_STEP) * _GUARD_STEP, _MOST_GUARD_BYTES)
    guard = max(guard_bytes, least_guard_bytes) // itemsize
    # No backend allocates nothing.
    guard = guard if has_guards or 0 in shape else 0
    shape = (*shape, 1) if kind == "column" else shape
    strides = _strides(shape, kind) if shape and 0 not in shape else None
    span = math.prod(shape) if strides is None else 1 + sum(reach(shape, strides))
    offset = guard + (1 if kind == "offset" else start)
    return Layout(shape, strides, offset, span, offset + span + guard)


def _strides(shape: tuple[int, ...], kind: str | tuple[int, ...] | None) -> tuple[int, ...] | None:
    if isinstance(kind, tuple):
        return kind if len(kind) == len(shape) else None
    if kind and kind.startswith(ORDER):
        order = list(map(int, kind.removeprefix(ORDER).split(",")))
        if len(order) != len(shape):
            return None
        return tuple(math.prod(shape[later] for later in order[order.index(axis) + 1 :]) for axis in range(len(shape)))
    if kind == CHANNELS_LAST and len(shape) > 2:
        batch, *others, channels = dense_strides((shape[0], *shape[2:], shape[1]))
        return (batch, channels, *others)
    if kind in ZERO_STRIDES:
        repeats = repeats_along(kind, len(shape))
        stored = dense_strides(tuple(1 if each else length for each, length in zip(repeats, shape, strict=True)))
        return tuple(0 if each else stride for each, stride in zip(repeats, stored, strict=True))
    if kind == "sliced":
        # As one of three projections that were made together.
        return (3 * math.prod(shape[1:]), *dense_strides(shape[1:]))
    if kind not in ("transposed", "padded", "spaced"):
        return None
    if kind == "transposed" and len(shape) > 1:
        return tuple(math.prod(shape[:axis]) for axis in range(len(shape)))
    step = 1 if kind == "padded" and len(shape) > 1 else 2
    row = shape[-1] * step + _ROW_PADDING
    return (*(row * math.prod(shape[axis + 1 : -1]) for axis in range(len(shape) - 1)), step)


@lru_cache(maxsize=512)
def _guard_pattern(dtype: DType, name: str, variant: int) -> Array:
    """Return the values that fill a tensor's guard zones.

    Patterns differ between tensors, so that copying one guard over another shows, and between calls, so that no written
    value can match both. NaN shows a read past the end, and finite values show an addition.
    """
    noise = Stream("guard", name, variant).words(_PATTERN_BYTES, np.uint8).view(f"u{dtype.itemsize}")
    if dtype.kind == "b":
        return np.asarray((Stream("guard", name).words(_PATTERN_BYTES, np.uint8) & 1) == variant)
    if not is_float(dtype):
        return noise.view(dtype)
    mantissa = noise & noise.dtype.type((1 << float_format(dtype).mantissa_bits) - 1)
    return np.asarray(bits(np.array([2.0**-5 if variant else np.nan]).astype(dtype)) | mantissa).view(dtype)
