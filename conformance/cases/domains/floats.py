"""Domains of floats: ranges, and rows or matrices with a structure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from conformance.cases.domains.base import BaseDomain, Drawing, expressions_among, require_bounds
from conformance.cases.floats import extreme_scales
from conformance.spec.case import DOMINANT, ZERO_ROWS
from conformance.spec.domain import Domain
from conformance.spec.dtypes import FLOAT64, Array, convert
from conformance.spec.errors import NoRoom, require_known

# Ordinary values reach about this many standard deviations.
_REACH = 3.5
_LARGER = 32.0
# A maximum that leaks from such a row makes every exponential of its neighbour underflow.
_FAR_LARGER = 128.0
_SPARSE = (1 / 512, 1 / 8, 1 / 64)  # by call, the share of values that are not zero


@dataclass(frozen=True, repr=False)
class Floats(BaseDomain):
    """The domain of finite floats from `low` to `high`, with both included.

    A bound is a number or an expression, as in `Ints`. Without a bound, the values may be as large as any value family.
    """

    low: float | str | None = None
    high: float | str | None = None

    def __post_init__(self) -> None:
        require_bounds(self, Real, self.low, self.high)

    def expressions(self) -> Iterator[str]:
        return expressions_among(self.low, self.high)

    def draw(self, drawing: Drawing) -> Array:
        (low, high), source = self._ends(drawing), drawing.source
        longest = max(range(len(drawing.shape)), key=drawing.shape.__getitem__, default=-1)
        values = source.floats(drawing.family, longest).astype(FLOAT64)
        if drawing.family == "rising":
            # A ramp through zero would cancel in every sum along it.
            values = values / 2 + 1.25
        if np.isinf(low).all() or np.isinf(high).all():
            values = np.where(
                np.isinf(low), np.where(np.isinf(high), values, high - np.abs(values)), low + np.abs(values)
            )
        elif drawing.family == "ordinary" and np.all((low < 0) & (high > 0)):
            values *= np.maximum(-low, high) / _REACH
        elif drawing.family == "ordinary" or values.size < 2 or values.min() == values.max():
            values = low + source.shaped(*drawing.shape, dtype=FLOAT64).uniform(0, 1) * (high - low)
        else:
            values = low + (values - values.min()) / (values.max() - values.min()) * (high - low)
        return self._within(values, drawing)

    def edges(self, usual: Any, is_tensor: bool) -> Sequence[str]:
        ends = [edge for edge, bound in (("lowest", self.low), ("highest", self.high)) if bound is not None]
        if ends or not is_tensor:
            return [*ends, *(["new"] if usual != self else [])]
        return ["negated", "large", "huge", "tiny", "zero-rows", "sparse", "outliers", "uneven"]

    def step(self, edge: str, values: Array, drawing: Drawing) -> Array:
        (low, high), source, values = self._ends(drawing), drawing.source, values.astype(FLOAT64)
        tiny, huge = extreme_scales(drawing.dtype)
        # Tiny twice over is subnormal in float16, where a correct kernel that scales an input loses its digits.
        tiny = 1.0 if drawing.family == "tiny" else tiny
        if edge == "new":
            return self.draw(drawing)
        if edge in ("lowest", "highest"):
            values = np.where(drawing.some(), low if edge == "lowest" else high, values)
        elif edge == "zero-rows":
            values = values * (source.floats(ZERO_ROWS) != 0 if values.ndim > 1 else ~drawing.some())
        elif edge == "sparse":
            values = values * source.flags(_SPARSE[drawing.call % len(_SPARSE)])
        elif edge == "outliers":
            values = source.floats(DOMINANT).astype(FLOAT64) * np.abs(values).max(initial=0) / _REACH
        elif edge == "uneven":
            rows = values.shape[:-1] if values.ndim > 1 else values.shape
            is_large = source.shaped(*rows, *[1] * (values.ndim - len(rows))).flags(0.3)
            values = values * np.where(is_large, _FAR_LARGER, 1.0)
        else:
            values = values * {"negated": -1.0, "large": _LARGER, "huge": huge, "tiny": tiny}[edge]
        return self._within(values, drawing)

    def _ends(self, drawing: Drawing) -> tuple[Any, Any]:
        low, high = drawing.bound(self.low, -np.inf), drawing.bound(self.high, np.inf)
        if np.any(low > high):
            raise NoRoom(f"{drawing.name} has no value in {self!r}")
        return low, high

    def _within(self, values: Array, drawing: Drawing) -> Array:
        """Return the values clipped to the bounds, in the dtype. Rounding must not cross a bound, nor overflow."""
        low, high = self._ends(drawing)
        rounded = convert(np.asarray(np.clip(values, low, high)), drawing.dtype)
        wide = rounded.astype(FLOAT64)
        inwards = np.where((wide < low) | (wide == -np.inf), np.inf, -np.inf).astype(drawing.dtype)
        return np.where((wide < low) | (wide > high) | np.isinf(wide), np.nextafter(rounded, inwards), rounded)


ROW_RULES = ("sum to 1", "length 1", "log-probabilities", "sorted", "equal halves", "equal pairs")


@dataclass(frozen=True, repr=False)
class Rows(BaseDomain):
    """The domain of floats whose rows, along the last axis, obey a `rule`. They are made from `values`.

    The rules are `"sum to 1"`, `"length 1"`, `"log-probabilities"`, `"sorted"`, `"equal halves"` and `"equal pairs"`.
    """

    rule: str
    values: Domain = Floats()

    def __post_init__(self) -> None:
        require_known("rule of rows", [self.rule], ROW_RULES)

    def expressions(self) -> Iterator[str]:
        return self.values.expressions()

    def draw(self, drawing: Drawing) -> Array:
        rows = np.asarray(self.values.draw(drawing), FLOAT64)
        if not (rows.size and rows.ndim):
            return rows
        width = rows.shape[-1]
        if self.rule == "sorted":
            return np.sort(rows)
        if self.rule.startswith("equal"):
            if width % 2:
                raise NoRoom(f"the rows of {drawing.name} cannot have {self.rule}")
            return rows[..., np.arange(width) % (width // 2) if self.rule == "equal halves" else np.arange(width) // 2]
        rows = rows + (rows == 0).all(axis=-1, keepdims=True)
        if self.rule == "length 1":
            return np.asarray(rows / np.sqrt(_totals(rows * rows)))
        # Powers make a few weights stand out, as an exponential would, and they round alike on every machine.
        weights = np.square(np.square(rows / np.abs(rows).max(axis=-1, keepdims=True))) + 2.0**-12
        weights /= _totals(weights)
        return np.asarray(weights if self.rule == "sum to 1" else np.log(weights))

    def edges(self, usual: Any, is_tensor: bool) -> Sequence[str]:
        return ["sparse"] if self.rule == "sum to 1" else []

    def step(self, edge: str, values: Array, drawing: Drawing) -> Array:
        """Set most probabilities to exactly zero, as a mask or a top-k does, and make each row sum to 1 again."""
        is_largest = values == values.max(axis=-1, keepdims=True, initial=0)
        kept = values.astype(FLOAT64) * (is_largest | drawing.source.flags(_SPARSE[drawing.call % len(_SPARSE)]))
        return np.asarray(kept / _totals(kept)) if kept.size and kept.ndim else values


def _totals(rows: Array) -> Array:
    """Return the sum of each row. It is a running sum, which has one order of addition on every machine."""
    return rows.cumsum(axis=-1)[..., -1:]


@dataclass(frozen=True, repr=False)
class Triangle(BaseDomain):
    """The domain of matrices that have `values` in their lower triangle and `fill` above it, as a causal mask does.

    The diagonal ends in the last element, and `shift` moves it to the right. With `upper`, the two sides change places.
    """

    values: Domain
    fill: float | bool = 0
    shift: int = 0
    upper: bool = False

    def expressions(self) -> Iterator[str]:
        return self.values.expressions()

    def draw(self, drawing: Drawing) -> Array:
        values = self.values.draw(replace(drawing, family="ordinary"))
        return np.where(self.sides(drawing.shape), values, np.asarray(self.fill, values.dtype))

    def sides(self, shape: tuple[int, ...]) -> Array:
        rows, columns = shape[-2:]
        if rows > columns:
            raise NoRoom("a triangle cannot have more rows than columns")
        beyond = np.arange(columns) - np.arange(rows)[:, None] - (columns - rows) - self.shift
        return np.asarray(beyond >= 0 if self.upper else beyond <= 0)
