"""The arguments that a signature implies: the leaves of its lists, and its gradients."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from conformance.spec.argument import Argument, Role
from conformance.spec.dtypes import is_float
from conformance.spec.errors import DefinitionError, require_known
from conformance.spec.op import Op
from conformance.spec.sizes import Size

#: The length of a list of tensors, unless the declaration states it.
USUAL_LENGTH = Size(1, 8)
_MOST_LEAVES = 256
OpType = TypeVar("OpType", bound=Op)


def with_leaves(signature: Sequence[Argument], sizes: Mapping[str, Size]) -> tuple[Argument, ...]:
    expanded = []
    for each in signature:
        if each.length is None or not each.is_tensor:
            expanded.append(each)
            continue
        places = range(_most_leaves(each, sizes))
        leaves = [replace(each, name=f"{each.name}[{place}]", position=place, optional=False) for place in places]
        if each.role is not Role.RETURNED:
            names = tuple(leaf.name for leaf in leaves)
            whole = Argument(each.name, Role.SCALAR, scalar_type=list, length=each.length, leaves=names)
            expanded.append(replace(whole, optional=each.optional))
        expanded += leaves
    return tuple(expanded)


def _most_leaves(each: Argument, sizes: Mapping[str, Size]) -> int:
    size = sizes.get(each.length or "")
    bounds = [size.max, size.stretch, max(size.only, default=None)] if size else []
    most = min((bound for bound in bounds if isinstance(bound, int)), default=math.inf)
    if most > _MOST_LEAVES:
        remedy = f"give {each.length} a Size with a max or a stretch of at most {_MOST_LEAVES}"
        raise DefinitionError(f"the list {each.name} needs a bound on its length; {remedy}")
    return int(most)


def with_gradients(op: OpType, names: Sequence[str]) -> OpType:
    """Return the op with the result `grad_x` for each named input `x`.

    Each float output `y` gets an upstream gradient, the input `grad_y`.
    """
    if isinstance(names, str):
        raise DefinitionError("gradients must be a list")
    if not names:
        return op
    inputs = {each.name: each for each in op.tensors if all(map(is_float, each.dtypes)) and each.position is None}
    require_known("float tensor for gradients", names, inputs)
    outputs = [each for each in op.returns if all(map(is_float, each.dtypes))]
    if op.has_ranks or not outputs or any(each.is_output for each in op.tensors):
        raise DefinitionError("gradients need an op that returns floats, changes no argument and has no ranks")
    known = {*op.sizes, *op.derived, *op.measured}
    for each in outputs:
        if each.shape is None or each.position is not None or not known.issuperset(each.size_names):
            raise DefinitionError(f"gradients need the shape of {each.name} to follow from the arguments")
    upstream = [_gradient_of(each, Role.IN) for each in outputs]
    returned = [_gradient_of(inputs[name], Role.RETURNED) for name in dict.fromkeys(names)]
    return replace(op, arguments=(*op.arguments, *upstream), returns=(*op.returns, *returned))


def _gradient_of(tensor: Argument, role: Role) -> Argument:
    return Argument(f"grad_{tensor.name}", role, tensor.dtypes, tensor.shape, gradient_of=tensor.name)
