"""What every domain has, and what it is given to draw with."""

import inspect
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from conformance.cases.draw import Source
from conformance.spec.dtypes import Array, DType
from conformance.spec.errors import DefinitionError
from conformance.spec.expressions import names_in, value_of

#: A number, or an expression of sizes, arguments and `name.shape[i]`.
Bound: TypeAlias = int | float | str | None


@dataclass(frozen=True)
class Drawing:
    """One argument in one call."""

    name: str
    source: Source
    dtype: DType
    axes: tuple[str, ...] | None  # None for a scalar
    family: str
    call: int
    known: Mapping[str, Any]  # the sizes and the other arguments, which are made when they are first read
    #: Given an axis and its length in an example, the place in the example that each place of the call repeats.
    rows: Callable[[str, int], Array]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    def value_of(self, expression: str) -> Any:
        """Return the value of an expression, with integers as int64. A product of sizes may not fit int32."""
        read = {name: self.known[name] for name in names_in(expression) if name in self.known}
        signed = {name: x for name, x in read.items() if isinstance(x, np.ndarray) and x.dtype.kind == "i"}
        wide = {name: x.astype(np.int64) for name, x in signed.items()}
        return value_of(expression, ChainMap(wide, self.known))  # type: ignore[arg-type]

    def bound(self, bound: Bound, otherwise: Any) -> Any:
        """Return a number, or an array that lines up with the first axes of the argument."""
        if not isinstance(bound, str):
            return otherwise if bound is None else bound
        value = self.value_of(bound)
        if value.size == 1:
            return value.item()
        if value.size == np.prod(self.shape):
            return value.reshape(self.shape)
        if value.size != self.shape[0]:
            raise DefinitionError(
                f"the bound {bound!r} has {value.size} values, and {self.name} has shape {self.shape}"
            )
        return value.reshape(-1, *[1] * (len(self.shape) - 1))

    def some(self) -> Array:
        """Choose the elements that a step changes: about half, then one alone, then all.

        Rules that nobody has stated may tie the argument to others. The fewer elements change, the likelier they hold.
        """
        chosen = self.source.flags((0.5, 0.0, 1.0)[self.call % 3])
        if chosen.size:
            chosen.flat[self.source.pick(range(chosen.size))] = True
        return chosen


class BaseDomain(ABC):
    high: Any = None

    @abstractmethod
    def draw(self, drawing: Drawing) -> Any: ...

    def edges(self, usual: Any, is_tensor: bool) -> Sequence[str]:
        return ()

    def step(self, edge: str, values: Any, drawing: Drawing) -> Any:
        return values

    def expressions(self) -> Iterator[str]:
        return iter(())

    def __repr__(self) -> str:
        words, is_by_position = [], True
        for name, parameter in inspect.signature(type(self)).parameters.items():
            value = getattr(self, name)
            if value is parameter.default:
                is_by_position = False
            elif is_by_position and parameter.kind is not parameter.KEYWORD_ONLY:
                words.append(source_of(value))
            else:
                words.append(f"{name}={source_of(value)}")
        return f"{type(self).__name__}({', '.join(words)})"


def source_of(value: object) -> str:
    """Return Python for a value, with the quotes that formatters prefer."""
    if isinstance(value, np.ndarray | np.generic):
        return source_of(value.tolist())
    if isinstance(value, list):
        return f"[{', '.join(map(source_of, value))}]"
    if isinstance(value, float) and not np.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, str) and value.isprintable() and not set(value) & set('"\\'):
        return f'"{value}"'
    return repr(value)


def require_bounds(domain: object, kinds: type | tuple[type, ...], low: Bound, high: Bound) -> None:
    for bound in (low, high):
        if isinstance(bound, str):
            names_in(bound)
        elif bound is not None and (isinstance(bound, bool) or not isinstance(bound, kinds) or bound != bound):
            raise DefinitionError(f"{bound!r} cannot be a bound of {type(domain).__name__}")
    if not isinstance(low, str | None) and not isinstance(high, str | None) and low > high:
        raise DefinitionError(f"{domain!r} has no value: its first bound is above its second")


def expressions_among(*bounds: object) -> Iterator[str]:
    return (bound for bound in bounds if isinstance(bound, str))
