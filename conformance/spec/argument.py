"""One argument or returned tensor of an op."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

from conformance.spec.dtypes import DType
from conformance.spec.errors import UsageError
from conformance.spec.expressions import evaluate, names_in
from conformance.spec.packing import Packing


class Role(Enum):
    IN = "in"
    IN_OUT = "in/out"
    OUT = "out"
    RETURNED = "returned"
    SCALAR = "scalar"


class Trait(Enum):
    HOST = "stays in host memory"
    DENSE = "is always contiguous and aligned"
    UNUSED = "its values affect nothing"
    SCRATCH = "a kernel may leave anything in it"
    PER_RANK = "differs by rank"
    AGREED = "ends bit-identical on every rank"
    KEYWORD = "is passed by name"
    POSITIONAL = "is passed by position"
    LAYER = "holds the weights and attributes of a layer"


@dataclass(frozen=True)
class Argument:
    name: str
    role: Role
    dtypes: tuple[DType, ...] = ()
    shape: tuple[str, ...] | None = None  # None is any shape
    traits: frozenset[Trait] = frozenset()
    optional: bool = False
    alias_of: str | None = None  # the argument that a returned tensor is
    packing: Packing | None = None  # for four-bit integers, whose `dtypes` is then int8
    gradient_of: str | None = None  # an input, where this is returned; an output, where this is its upstream gradient
    # A list is a scalar that holds numbers, or the names of its leaves. Each leaf is an argument of its own.
    length: str | None = None  # of the list that this is, or is a leaf of
    leaves: tuple[str, ...] = ()
    position: int | None = None  # of a leaf in its list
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

    @property
    def is_scratch(self) -> bool:
        return Trait.SCRATCH in self.traits

    @cached_property
    def per_rank(self) -> bool:
        return Trait.PER_RANK in self.traits

    @cached_property
    def size_names(self) -> tuple[str, ...]:
        expressions = filter(None, (self.length, self.equals, *(self.shape or ())))
        return tuple(name for expression in expressions for name in names_in(expression))

    @cached_property
    def whole_name(self) -> str:
        """The name of the list, for a leaf of one."""
        return self.name if self.position is None else self.name.partition("[")[0]

    def is_past_the_end(self, sizes: Mapping[str, Any]) -> bool:
        """Return whether this is a leaf beyond its list's length in a call.

        A list has a leaf for each possible place.
        """
        return self.position is not None and self.position >= sizes.get(self.length or "", self.position + 1)

    def shape_for(self, sizes: Mapping[str, Any]) -> tuple[int, ...] | None:
        """The concrete shape, or None where the sizes do not settle it."""
        if self.shape is None:
            return None
        try:
            return tuple([evaluate(axis, sizes) for axis in self.shape])
        except NameError:
            return None


def without_gradients(arguments: Iterable[Argument]) -> tuple[Argument, ...]:
    return tuple(each for each in arguments if each.gradient_of is None)


def packed(arguments: Iterable[Argument], values: Mapping[str, Any]) -> dict[str, Any]:
    packings = {each.name: each.packing for each in arguments if each.packing and values.get(each.name) is not None}
    return {**values, **{name: packing.packed(values[name]) for name, packing in packings.items()}}


def unpacked(arguments: Iterable[Argument], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values with each packed tensor unpacked. Raises `UsageError` for one not in its storage dtype."""
    result = dict(values)
    for each in arguments:
        if each.packing and (array := values.get(each.name)) is not None:
            if problem := each.packing.why_not_stored(array):
                raise UsageError(f"{each.name} cannot be unpacked: {problem}")
            result[each.name] = each.packing.unpacked(array)
    return result
