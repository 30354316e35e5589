"""Domains whose values are listed, worked out, or taken from an example."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from conformance.cases.domains.base import BaseDomain, Drawing, source_of
from conformance.spec.dtypes import Array
from conformance.spec.errors import DefinitionError, NoRoom
from conformance.spec.expressions import names_in


class OneOf(BaseDomain):
    """The domain of a scalar that has one of the `values`, or of a tensor whose elements each have one.

    Put the plainest value first.
    """

    def __init__(self, *values: Any) -> None:
        if not values:
            raise DefinitionError("OneOf needs at least one value")
        self.values = values

    def __repr__(self) -> str:
        return f"OneOf({', '.join(map(source_of, self.values))})"

    def draw(self, drawing: Drawing) -> Any:
        return self.values[0] if drawing.axes is None else drawing.source.choice(self.values)

    def edges(self, usual: Any, is_tensor: bool) -> Sequence[str]:
        return [] if is_tensor else list(map(_as_an_edge, self.values[1:]))

    def step(self, edge: str, values: Any, drawing: Drawing) -> Any:
        return self.value_at(edge)

    def value_at(self, edge: str) -> Any:
        return next(value for value in self.values[1:] if _as_an_edge(value) == edge)


def _as_an_edge(value: object) -> str:
    """Return the word for a value in the id of a case, where commas part the parameters."""
    return "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


@dataclass(frozen=True, repr=False)
class Flags(BaseDomain):
    """The domain of booleans. `share` is the chance that a plain one is true."""

    share: float = 0.5

    def draw(self, drawing: Drawing) -> Array:
        return drawing.source.flags(self.share)

    def edges(self, usual: Any, is_tensor: bool) -> Sequence[str]:
        return ["all", "none", "most", "one", "all-but-one"]

    def step(self, edge: str, values: Array, drawing: Drawing) -> Array:
        source = drawing.source
        flags = source.flags(0.875) if edge == "most" else np.full(drawing.shape, edge.startswith("all"))
        if edge in ("one", "all-but-one") and flags.size:
            flags.flat[(0, source.pick(range(flags.size)), -1)[drawing.call % 3]] ^= True
        return flags


@dataclass(frozen=True, repr=False)
class Equals(BaseDomain):
    """The domain of an argument that is the value of an `expression`, such as `"starts(lengths)"` or `"max(lengths)"`.

    If the value has more elements than the tensor, the first ones are taken. A `list[int]` gets them all.
    """

    expression: str

    def __post_init__(self) -> None:
        names_in(self.expression)

    def expressions(self) -> Iterator[str]:
        yield self.expression

    def draw(self, drawing: Drawing) -> Array:
        return fitted(drawing.value_of(self.expression), drawing.shape)


def fitted(value: Array, shape: tuple[int, ...]) -> Array:
    count = int(np.prod(shape))
    if value.ndim and value.size < count:
        raise NoRoom(f"{value.size} values cannot fill the shape {list(shape)}")
    return value.reshape(-1)[:count].reshape(shape) if value.ndim else np.full(shape, value)


@dataclass(frozen=True, repr=False, eq=False)
class RowsOf(BaseDomain):
    """The domain of a tensor that is made of the rows of an `example`.

    All tensors with one size take the same rows. So whatever holds between them in one slot still holds.
    """

    example: Any

    def draw(self, drawing: Drawing) -> Array:
        values = np.asarray(self.example)
        if values.ndim != len(drawing.shape):
            raise DefinitionError(f"the example of {drawing.name} must have {len(drawing.shape)} axes")
        if not values.size:
            return np.zeros(drawing.shape, values.dtype)
        # The axes that shrink come first, so that the arrays in between stay small.
        for axis in sorted(range(values.ndim), key=lambda axis: drawing.shape[axis] / values.shape[axis]):
            values = values.take(drawing.rows((drawing.axes or ())[axis], values.shape[axis]), axis)
        return values
