"""The words that an op's signature is written in.

To a type checker each role is `Annotated` and each dtype is an array, so a reference checks as plain NumPy code.
"""

import ast
import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from conformance.model.argument import Argument, Role, Trait
from conformance.model.dtypes import DType, is_supported
from conformance.model.errors import DefinitionError

Host = Trait.HOST
Unused = Trait.UNUSED
PerRank = Trait.PER_RANK
Agreed = Trait.AGREED


@dataclass(frozen=True)
class DTypeSet:
    members: tuple[DType, ...]

    def __or__(self, other: object) -> "DTypeSet":
        return DTypeSet(tuple(dict.fromkeys(self.members + _dtypes(other))))

    @property
    def dtype(self) -> DType:
        """Lets NumPy take `float32` wherever it takes a dtype."""
        (only,) = self.members
        return only


@dataclass(frozen=True)
class Annotation:
    argument: Argument

    def __or__(self, other: None) -> "Annotation":
        return Annotation(replace(self.argument, optional=True))


def _dtypes(spec: Any) -> tuple[DType, ...]:
    if isinstance(spec, DTypeSet):
        return spec.members
    try:
        dtype = np.dtype(spec)
    except TypeError:
        dtype = None
    if dtype is None or not is_supported(dtype):
        raise DefinitionError(f"{spec!r} is not a dtype; write the dtype first, as in In[int32, 'B']")
    return (dtype,)


def _axes(word: str) -> list[str]:
    """`"B, T"` means the same as `"B", "T"`."""
    try:
        tree = ast.parse(word.strip(), mode="eval").body
    except SyntaxError:
        raise DefinitionError(f"{word!r} is not a size or an expression of sizes") from None
    return [ast.unparse(node) for node in (tree.elts if isinstance(tree, ast.Tuple) else [tree])]


def _range(kind: Any, low: Any, high: Any) -> tuple[float, float]:
    are_numbers = kind in (int, float) and all(isinstance(end, int | kind) for end in (low, high))
    if not are_numbers or not -math.inf < low <= high < math.inf:
        raise DefinitionError(
            f"a scalar's range is two finite numbers, as in Scalar[float, 1e-6, 0.1], not {low!r}, {high!r}"
        )
    return kind(low), kind(high)


@dataclass(frozen=True)
class _RoleWord:
    role: Role

    def __getitem__(self, items: Any) -> Annotation:
        first, *rest = items if isinstance(items, tuple) else (items,)
        traits = frozenset(item for item in rest if isinstance(item, Trait))
        words = [item for item in rest if not isinstance(item, Trait)]
        if self.role is Role.SCALAR and len(words) == 2:
            return Annotation(Argument("", self.role, traits=traits, scalar_type=first, range=_range(first, *words)))
        if self.role is Role.SCALAR:
            equals = str(words[0]) if words else None
            return Annotation(Argument("", self.role, traits=traits, scalar_type=first, equals=equals))
        name = ""
        if self.role is Role.RETURNED:
            if not words or not str(words[0]).isidentifier():
                raise DefinitionError("a returned tensor needs a name before its shape: Returned[int32, 'total', 'B']")
            name = words.pop(0)
        shape = None if words in (["..."], [...]) else tuple(axis for word in words for axis in _axes(str(word)))
        return Annotation(Argument(name, self.role, _dtypes(first), shape, traits))


if TYPE_CHECKING:
    from typing import TypeAlias

    from conformance.model.dtypes import Array

    from typing import Annotated as In, Annotated as InOut, Annotated as Out  # isort: skip
    from typing import Annotated as Returned, Annotated as Scalar  # isort: skip

    bool_: TypeAlias = Array
    int8: TypeAlias = Array
    uint8: TypeAlias = Array
    int16: TypeAlias = Array
    int32: TypeAlias = Array
    int64: TypeAlias = Array
    float8_e4m3fn: TypeAlias = Array
    float8_e5m2: TypeAlias = Array
    float16: TypeAlias = Array
    bfloat16: TypeAlias = Array
    float32: TypeAlias = Array
    float64: TypeAlias = Array
else:
    In, InOut, Out, Returned, Scalar = map(_RoleWord, (Role.IN, Role.IN_OUT, Role.OUT, Role.RETURNED, Role.SCALAR))
    bool_, int8, uint8, int16, int32, int64, float8_e4m3fn, float8_e5m2, float16, bfloat16, float32, float64 = (
        DTypeSet((np.dtype(name),))
        for name in (
            *("bool", "int8", "uint8", "int16", "int32", "int64"),
            *("float8_e4m3fn", "float8_e5m2", "float16", "bfloat16", "float32", "float64"),
        )
    )

__all__ = [
    "Agreed", "Host", "In", "InOut", "Out", "PerRank", "Returned", "Scalar", "Unused", "bfloat16", "bool_",
    "float8_e4m3fn", "float8_e5m2", "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8",
]  # fmt: skip
