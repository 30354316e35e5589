"""A giant tensor on a device. It is written and read in pieces, so that the host never holds a copy."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from conformance.backends.protocol import Backend
from conformance.spec.call import Tiling
from conformance.spec.dtypes import FLOAT64, Array, bits, same_bits
from conformance.spec.errors import Unavailable, Withdrawn, describe_exception
from conformance.workers.serving.layout import Layout, layout_for

_PIECE = 1 << 22
_ALIGNMENT = 128

#: Gives the elements from a start to a stop, as if the tensor had one axis.
ReadPiece = Callable[[int, int], Array]


@dataclass(frozen=True)
class Folded:
    """A giant tensor at the size of the small one. Each row is the repeat that is furthest from the small call's."""

    array: Array
    note: str | None  # where the repeats begin to differ


class Repeats:
    """The places of the repeats of one small tensor."""

    def __init__(self, name: str, small: Array, tiling: Tiling) -> None:
        self._name, self._small, self._tiling = name, small, tiling
        axis = tiling.axes[name]
        self.shape = (*small.shape[:axis], tiling.rows * tiling.repeats, *small.shape[axis + 1 :])
        # Each index of the axes before the repeated one has a stretch of memory, and a period, of its own.
        self._periods = small.reshape(math.prod(small.shape[:axis]), tiling.rows, -1)

    def pieces(self) -> Iterator[tuple[int, Array]]:
        """Where each piece starts, and its contents."""
        tiled, tiled_stretch = self._small, None
        for stretch, _, start, count in self._places():
            if stretch != tiled_stretch:
                tiled, tiled_stretch = np.tile(self._periods[stretch].reshape(-1), count), stretch
            yield start, tiled[: count * self._periods[stretch].size]

    def fold(self, read: ReadPiece) -> Folded:
        folded, furthest = self._periods.copy(), np.full(self._periods.shape[:2], -1.0)
        note = None
        for stretch, first_repeat, start, count in self._places():
            period = self._periods[stretch]
            piece = read(start, start + count * period.size).reshape(count, *period.shape)
            differs = bits(piece) != bits(period)
            if not differs.any():
                continue
            repeats, rows = np.nonzero(differs.any(axis=-1))
            note = note or self._note((first_repeat + repeats[0]) * len(period) + rows[0], start + differs.argmax())
            distances = _distances(piece[repeats, rows], period[rows])
            order = np.argsort(distances, kind="stable")
            order = order[distances[order] > furthest[stretch, rows[order]]]
            # Of several assignments to one row, the last holds.
            folded[stretch, rows[order]] = piece[repeats[order], rows[order]]
            furthest[stretch, rows[order]] = distances[order]
        return Folded(folded.reshape(self._small.shape), note)

    def _places(self) -> Iterator[tuple[int, int, int, int]]:
        """For each piece: its stretch, its first repeat, its first element, and its number of repeats."""
        repeats = self._tiling.repeats
        for stretch, period in enumerate(self._periods):
            aligned = _ALIGNMENT // math.gcd(_ALIGNMENT, period.nbytes)
            step = aligned * max(1, _PIECE // (aligned * period.size))
            for first in range(0, repeats, step):
                yield stretch, first, (stretch * repeats + first) * period.size, min(step, repeats - first)

    def _note(self, row: Any, element: Any) -> str:
        return f"{self._name} first differs from the small call at {self._tiling.size}={row:,}, in element {element:,}."


class GiantArgument:
    """A giant tensor between guard zones."""

    def __init__(self, backend: Backend, name: str, small: Array, tiling: Tiling, on_host: bool) -> None:
        self._backend, self._name = backend, name
        repeats = Repeats(name, small, tiling)
        self._layout = layout = layout_for(repeats.shape, small.itemsize, None)
        # The zones as they would lie around a tensor with no elements.
        self._zones = Layout(repeats.shape, None, layout.offset, 0, 2 * layout.offset)
        self._guards = self._zones.guards(small.dtype, name, 0)
        try:
            # Zeros take no memory until they are written to, so only the backend's copy counts.
            self._buffer = backend.allocate(np.zeros(layout.length, small.dtype), on_host)
            self.tensor = backend.view(self._buffer, layout.offset, layout.shape, None)
            self._write(0, self._guards[: layout.offset])
            for start, contents in repeats.pieces():
                self._write(layout.offset + start, contents)
            self._write(layout.offset + layout.span, self._guards[layout.offset :])
        except Exception as error:
            raise Withdrawn(f"no giant case: {name} cannot be placed: {describe_exception(error)}") from error
        if self.overrun():
            raise Unavailable("no giant case: this backend cannot write to a part of a buffer")
        self._address = backend.address(self.tensor)

    def read(self, start: int, stop: int) -> Array:
        # Some frameworks assign in place by giving the tensor other memory.
        if self._backend.address(self.tensor) != self._address:
            return reader_of(self._backend, self.tensor)(start, stop)
        return self._read(self._layout.offset + start, stop - start)

    def overrun(self) -> str | None:
        zone, end = self._layout.offset, self._layout.offset + self._layout.span
        after = np.concatenate([self._read(0, zone), self._read(end, zone)])
        if same_bits(after, self._guards):
            return None
        return self._zones.describe_damage(self._name, self._guards, after)[0]

    def _read(self, start: int, count: int) -> Array:
        return self._backend.read(self._backend.view(self._buffer, start, (count,), None))

    def _write(self, start: int, contents: Array) -> None:
        self._backend.write(self._backend.view(self._buffer, start, contents.shape, None), contents)


def reader_of(backend: Backend, tensor: Any) -> ReadPiece:
    """Return a function that reads pieces of a tensor that a kernel made.

    The backend protocol has no slicing, so the tensor's own is used.
    """
    flat = tensor.reshape((math.prod(tensor.shape),))
    return lambda start, stop: backend.read(flat[start:stop])


def _distances(rows: Array, others: Array) -> Array:
    with np.errstate(all="ignore"):
        rows, others = rows.astype(FLOAT64), others.astype(FLOAT64)
        is_same = (rows == others) | (np.isnan(rows) & np.isnan(others))
        distances = np.nan_to_num(np.abs(rows - others), nan=np.inf, posinf=np.inf)
    return np.asarray(np.where(is_same, 0.0, distances).max(axis=-1))
