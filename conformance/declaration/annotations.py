"""The words that an op's signature is written in.

To a type checker each role is `Annotated` and each dtype is an array, so a reference checks as plain NumPy code.
"""

import ast
import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, get_args, get_origin

import numpy as np

from conformance.spec.argument import Argument, Role, Trait
from conformance.spec.dtypes import DType, is_supported
from conformance.spec.errors import DefinitionError
from conformance.spec.packing import Packing

Host = Trait.HOST
"""The tensor stays in host memory on every target. Write it after the shape: `In[int32, "B", Host]`."""

Dense = Trait.DENSE
"""The tensor is always contiguous and aligned, so no case gives it another layout. Write it after the shape."""
Unused = Trait.UNUSED
"""The argument's values change no output, and the audit must not report that. Write it after the shape."""
Scratch = Trait.SCRATCH
"""A kernel may leave anything in this `In` tensor, as in a workspace. Write it after the shape."""

PerRank = Trait.PER_RANK
"""The tensor differs from rank to rank. Write it after the shape.

The reference and the `inputs` function see it with one more axis in front, for the ranks.
"""

Agreed = Trait.AGREED
"""The output must end with the same bits on every rank. Write it after the shape."""


@dataclass(frozen=True)
class DTypeSet:
    """The dtype of a tensor in an op's signature, or several of them joined with `|`."""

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
    """How a kernel gets an `int4` or `uint4` tensor. Write it after the shape.

    - `dtype` is the integer dtype that holds the packed values. The first value is in the lowest four bits.
    - `axis` is the axis that becomes shorter. Its size needs a `multiple_of`: 2 for `uint8`, and 8 for `int32`.
    """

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
    """Return the axes that a word of a shape names: `"B, T"` means the same as `"B", "T"`."""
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
    """`In`, `InOut`, `Out`, `Returned` or `Scalar`: what an op does with one argument."""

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

    from conformance.spec.dtypes import Array

    from typing import Annotated as In, Annotated as InOut, Annotated as Out  # isort: skip
    from typing import Annotated as Returned, Annotated as Scalar  # isort: skip

    bool_: TypeAlias = Array
    """Booleans."""
    int8: TypeAlias = Array
    """Signed 8-bit integers."""
    uint8: TypeAlias = Array
    """Unsigned 8-bit integers."""
    int4: TypeAlias = Array
    """Integers from -8 to 7. The reference sees them as int8, and a kernel gets them packed."""
    uint4: TypeAlias = Array
    """Integers from 0 to 15. The reference sees them as int8, and a kernel gets them packed."""
    uint16: TypeAlias = Array
    """Unsigned 16-bit integers. The Paddle backend skips them."""
    uint32: TypeAlias = Array
    """Unsigned 32-bit integers. The Paddle backend skips them."""
    int16: TypeAlias = Array
    """Signed 16-bit integers."""
    int32: TypeAlias = Array
    """Signed 32-bit integers."""
    int64: TypeAlias = Array
    """Signed 64-bit integers."""
    float8_e4m3fn: TypeAlias = Array
    """8-bit floats with 4 exponent bits and 3 mantissa bits. They have no infinity."""
    float8_e5m2: TypeAlias = Array
    """8-bit floats with 5 exponent bits and 2 mantissa bits."""
    float16: TypeAlias = Array
    """16-bit floats with 5 exponent bits and 10 mantissa bits."""
    bfloat16: TypeAlias = Array
    """16-bit floats with 8 exponent bits and 7 mantissa bits."""
    float32: TypeAlias = Array
    """32-bit floats."""
    float64: TypeAlias = Array
    """64-bit floats."""
else:
    In = _RoleWord(Role.IN)
    """A tensor that the kernel only reads, as in `In[int32, "B", "T"]`.

    - The dtype comes first. `float16 | float32` is a set of dtypes. Tensors with the same set have the same dtype in
      one call.
    - Each axis is a number, the name of a size, or an expression such as `"B * S + 1"`. `"..."` means any shape.
    - `In[list[float32], "L", "N"]` is a list of `L` tensors, each of shape `[N]`.
    - `In[int32, "B"] | None` may also be `None`.
    """

    InOut = _RoleWord(Role.IN_OUT)
    """A tensor that the kernel reads and changes in place. It is written like `In`."""

    Out = _RoleWord(Role.OUT)
    """A tensor that the kernel must overwrite completely. It is written like `In`.

    It starts with fill values that show an element which was not written.
    """

    Returned = _RoleWord(Role.RETURNED)
    """A tensor that the kernel returns, as in `Returned[int32, "total", "B"]`.

    Its name comes between the dtype and the shape. Use it as the return annotation, alone or inside `tuple[...]`. A
    size that appears only here depends on the data.
    """

    Scalar = _RoleWord(Role.SCALAR)
    """A Python value with a constraint. For a value with none, write plain `int`, `float` or `bool`.

    - `Scalar[int, "H"]` is equal to the size `H`.
    - `Scalar[float, 1e-6, 1e-3]` lies in that range, which includes both ends.
    - `Scalar[list[int], "E"]` is a list of `E` integers.
    """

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
    "Dense",
    "Host",
    "In",
    "InOut",
    "Out",
    "Packed",
    "PerRank",
    "Returned",
    "Scalar",
    "Scratch",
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
