"""The words that an op's signature is written in.

To a type checker each role is `Annotated` and each dtype is an array, so a reference checks as plain NumPy code.
"""

import ast
import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, get_args, get_origin

import numpy as np

from conformance.model.argument import Argument, Role, Trait
from conformance.model.dtypes import DType, is_supported
from conformance.model.errors import DefinitionError
from conformance.model.packing import Packing

Host = Trait.HOST
Unused = Trait.UNUSED
PerRank = Trait.PER_RANK
Agreed = Trait.AGREED


@dataclass(frozen=True)
class DTypeSet:
    members: tuple[DType, ...]
    packing: Packing | None = None

    def __or__(self, other: object) -> "DTypeSet":
        if self.packing or getattr(other, "packing", None):
            raise DefinitionError("int4 and uint4 cannot be in a set of dtypes; declare an op for each")
        return DTypeSet(tuple(dict.fromkeys(self.members + _dtypes(other))))

    @property
    def dtype(self) -> DType:
        """Lets NumPy take `float32` wherever it takes a dtype."""
        (only,) = self.members
        return only


@dataclass(frozen=True)
class Packed:
    """After the shape of an `int4` or `uint4` tensor: the dtype that a kernel gets, and the axis that shrinks."""

    dtype: Any = "uint8"
    axis: int = -1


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


def _is_list(kind: object) -> bool:
    return get_origin(kind) is list


def _scalar(kind: Any, words: list[Any]) -> Argument:
    if _is_list(kind):
        return list_of_numbers(kind, str(words[0]) if words else None)
    if len(words) == 2:
        return Argument("", Role.SCALAR, scalar_type=kind, range=_range(kind, *words))
    return Argument("", Role.SCALAR, scalar_type=kind, equals=str(words[0]) if words else None)


def list_of_numbers(kind: Any, length: str | None) -> Argument:
    if get_args(kind) != (int,):
        raise DefinitionError(f"a list is list[int], or of tensors as in In[list[float32], 'L', 'N']; not {kind}")
    return Argument("", Role.SCALAR, scalar_type=list, length=length)


def _packing(kind: Any, stated: list[Packed], shape: tuple[str, ...] | None) -> Packing | None:
    packing: Packing | None = getattr(kind, "packing", None)
    for each in stated:
        (storage,) = _dtypes(each.dtype)
        if packing is None or storage.kind not in "iu":
            raise DefinitionError("Packed is for an int4 or uint4 tensor, and takes an integer dtype")
        packing = replace(packing, storage=storage, axis=each.axis)
    if packing and shape is not None and not -len(shape) <= packing.axis < len(shape):
        raise DefinitionError(f"an {packing.name} tensor has no axis {packing.axis} to be packed along")
    return packing


@dataclass(frozen=True)
class _RoleWord:
    role: Role

    def __getitem__(self, items: Any) -> Annotation:
        first, *rest = items if isinstance(items, tuple) else (items,)
        traits = frozenset(item for item in rest if isinstance(item, Trait))
        words = [item for item in rest if not isinstance(item, Trait | Packed)]
        if self.role is Role.SCALAR:
            return Annotation(replace(_scalar(first, words), traits=traits))
        name, length = "", None
        if self.role is Role.RETURNED:
            if not words or not str(words[0]).isidentifier():
                raise DefinitionError("a returned tensor needs a name before its shape: Returned[int32, 'total', 'B']")
            name = words.pop(0)
        if _is_list(first):
            if not words or not str(words[0]).isidentifier():
                raise DefinitionError("a list needs a size for its length before its shape: In[list[int32], 'L', 'N']")
            (first,), length = get_args(first), words.pop(0)
        shape = None if words in (["..."], [...]) else tuple(axis for word in words for axis in _axes(str(word)))
        packing = _packing(first, [item for item in rest if isinstance(item, Packed)], shape)
        return Annotation(Argument(name, self.role, _dtypes(first), shape, traits, packing=packing, length=length))


if TYPE_CHECKING:
    from typing import TypeAlias

    from conformance.model.dtypes import Array

    from typing import Annotated as In, Annotated as InOut, Annotated as Out  # isort: skip
    from typing import Annotated as Returned, Annotated as Scalar  # isort: skip

    bool_: TypeAlias = Array
    int8: TypeAlias = Array
    uint8: TypeAlias = Array
    int4: TypeAlias = Array
    uint4: TypeAlias = Array
    uint16: TypeAlias = Array
    uint32: TypeAlias = Array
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
    uint16, uint32 = (DTypeSet((np.dtype(name),)) for name in ("uint16", "uint32"))
    int4, uint4 = (DTypeSet(int8.members, Packing(is_signed, uint8.dtype)) for is_signed in (True, False))

__all__ = [
    "Agreed",
    "Host",
    "In",
    "InOut",
    "Out",
    "Packed",
    "PerRank",
    "Returned",
    "Scalar",
    "Unused",
    "bfloat16",
    "bool_",
    "float8_e4m3fn",
    "float8_e5m2",
    "float16",
    "float32",
    "float64",
    "int4",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint4",
    "uint8",
    "uint16",
    "uint32",
]  # fmt: skip
