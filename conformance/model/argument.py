"""One argument or returned tensor of an op."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

from conformance.model.dtypes import DType
from conformance.model.expressions import evaluate, names_in


class Role(Enum):
    IN = "in"
    IN_OUT = "in/out"
    OUT = "out"
    RETURNED = "returned"
    SCALAR = "scalar"


class Trait(Enum):
    HOST = "stays in host memory"
    UNUSED = "its values affect nothing"
    PER_RANK = "differs by rank"
    AGREED = "ends bit-identical on every rank"


@dataclass(frozen=True)
class Argument:
    name: str
    role: Role
    dtypes: tuple[DType, ...] = ()
    shape: tuple[str, ...] | None = None  # None is any shape
    traits: frozenset[Trait] = frozenset()
    optional: bool = False
    alias_of: str | None = None  # the argument that a returned tensor is
    # Scalars only.
    scalar_type: type | None = None  # None is an argument that is always None
    choices: tuple[Any, ...] = ()
    equals: str | None = None  # an expression of sizes
    range: tuple[float, float] | None = None  # both ends are included
    default: Any = None

    @cached_property
    def is_tensor(self) -> bool:
        return self.role is not Role.SCALAR

    @cached_property
    def is_output(self) -> bool:
        return self.role in (Role.IN_OUT, Role.OUT, Role.RETURNED)

    @cached_property
    def per_rank(self) -> bool:
        return Trait.PER_RANK in self.traits

    @cached_property
    def size_names(self) -> tuple[str, ...]:
        expressions = (self.equals,) if self.equals else self.shape or ()
        return tuple(name for expression in expressions for name in names_in(expression))

    def shape_for(self, sizes: Mapping[str, Any]) -> tuple[int, ...] | None:
        """The concrete shape, or None where the sizes do not settle it."""
        if self.shape is None:
            return None
        try:
            return tuple([evaluate(axis, sizes) for axis in self.shape])
        except NameError:
            return None
