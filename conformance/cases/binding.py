"""Checking given arrays against an op's declaration, for inputs that we did not generate."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from conformance.cases.floats import family_values
from conformance.cases.poison import poisoned_as
from conformance.cases.stream import Stream
from conformance.spec.argument import Argument, Role, unpacked
from conformance.spec.call import Arguments, Outputs
from conformance.spec.case import COLUMNS
from conformance.spec.dtypes import BFLOAT16, Array, DType
from conformance.spec.errors import DefinitionError, UsageError, require_known
from conformance.spec.expressions import evaluate, names_in
from conformance.spec.leaves import Leaf
from conformance.spec.op import Op


def conform(
    op: Op, given: Mapping[str, Any], ranks: int, may_be_empty: bool = False
) -> tuple[dict[str, Any], dict[str, str]]:
    """The arguments of a valid call, and the layouts that keep `[n, 1]` tensors as they were given."""
    require_known(f"argument of {op.name}", given, [argument.name for argument in op.arguments])
    given = _with_lists(op, unpacked(op.arguments, given))
    arguments: dict[str, Any] = {}
    layouts = {}
    for argument in op.arguments:
        value = given.get(argument.name)
        if value is None:
            arguments[argument.name] = _missing(argument)
        elif argument.leaves:
            arguments[argument.name] = value
        elif argument.is_tensor:
            array = _typed(argument, np.asarray(value), ranks)
            arguments[argument.name] = without_column(op, argument, array)
            if arguments[argument.name].shape != array.shape:
                layouts[argument.name] = "column"
        else:
            arguments[argument.name] = _scalar(argument, value)
    params = bind_params(op, arguments)
    for name, size in op.sizes.items():
        known = all(bound in params for bound in (size.min, size.max) if isinstance(bound, str))
        is_excused = may_be_empty and params.get(name) == 0
        if name in params and known and not is_excused and not size.allows(params[name], params):
            raise UsageError(f"size {name} is {params[name]}, and must be {size}")
    return fill_outs(op, arguments, params, ranks), layouts


def fill_outs(op: Op, arguments: Arguments, params: Mapping[str, Any], ranks: int) -> dict[str, Any]:
    """Supply the out tensors and the upstream gradients that the caller left out."""
    filled = dict(arguments)
    for tensor in op.tensors:
        is_supplied = tensor.role is Role.OUT or tensor.gradient_of is not None
        if is_supplied and filled[tensor.name] is None and not tensor.optional and tensor.position is None:
            shape = tensor.shape_for(params)
            if shape is None:
                raise UsageError(f"{tensor.name} is missing, and the other arguments do not give its shape")
            if tensor.per_rank:
                shape = (ranks, *shape)
            dtype = op.output_dtype(tensor, filled)
            if tensor.gradient_of:
                filled[tensor.name] = family_values(Stream(op.name, tensor.name), "ordinary", shape, dtype, -1)
            else:
                filled[tensor.name] = poisoned_as(tensor, shape, dtype)
    return filled


def require_whole_elements(tensor: Argument, array: Array) -> None:
    packing = tensor.packing
    if packing and array.shape[packing.axis] % packing.per_element:
        remedy = f"give its size multiple_of={packing.per_element}"
        raise DefinitionError(f"{tensor.name} has shape {list(array.shape)}, which cannot be packed; {remedy}")


def _with_lists(op: Op, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments with each list rebuilt from its tensors.

    A file holds the leaves of a list, as `caches[0]` and so on, and not the list.
    """
    result = dict(given)
    for whole in (each for each in op.arguments if each.leaves):
        present = [name for name in whole.leaves if given.get(name) is not None]
        stacked = given.get(whole.name)
        if (isinstance(stacked, np.ndarray) and stacked.size) or present != list(whole.leaves[: len(present)]):
            raise UsageError(f"{whole.name} is a list: give its tensors as {whole.name}[0] and so on, with no gap")
        result[whole.name] = None if whole.optional and not present else [Leaf(name) for name in present]
    return result


def without_column(op: Op, argument: Argument, array: Array) -> Array:
    """`[n, 1]` as `[n]`, where the op takes both."""
    is_column = COLUMNS in op.tags and len(argument.shape or ()) == 1 and array.shape[1:] == (1,)
    return array.reshape(-1) if is_column and not argument.per_rank else array


def bind_params(op: Op, arguments: Arguments) -> dict[str, Any]:
    """The parameters of the case that these arguments belong to, as far as they show them."""
    choices = {name: arguments[name] for name in op.choices if name in arguments}
    return {**bind_sizes(op, arguments), **_dtypes(op, arguments), **choices}


def bind_sizes(op: Op, arguments: Arguments) -> dict[str, int]:
    """Work the sizes out from the shapes, and refuse shapes that contradict one another."""
    # Plain sizes come first, as an expression such as `ceil_div(N, 2)` has more than one solution.
    facts = sorted(_facts(op, arguments), key=lambda fact: not fact[0].isidentifier())
    sizes: dict[str, int] = {}
    origins: dict[str, str] = {}
    known = -1
    # A size that one pass finds can settle an expression that came before it.
    while known < len(sizes):
        known = len(sizes)
        products = [name for name in op.derived if name in sizes and _is_product(op.derived[name])]
        derived = [(op.derived[name], sizes[name], origins[name]) for name in products]
        for expression, length, origin in facts + derived:
            unknown = [name for name in names_in(expression) if name not in sizes]
            if len(unknown) == 1 and (solution := _solve(expression, unknown[0], length, sizes)) is not None:
                sizes[unknown[0]], origins[unknown[0]] = solution, origin
            elif len(unknown) <= 1 and (unknown or evaluate(expression, sizes) != length):
                others = "; ".join(dict.fromkeys(origins[name] for name in names_in(expression) if name in origins))
                raise UsageError(f"{origin}, which does not fit {expression}" + (f" ({others})" if others else ""))
    for name, expression in op.measured.items():
        with suppress(NameError):
            length = evaluate(expression, {**sizes, **arguments})
            if sizes.setdefault(name, length) != length:
                raise UsageError(f"{origins[name]}, which does not fit {name} = {expression} = {length}")
    return sizes


def _facts(op: Op, arguments: Arguments) -> list[tuple[str, int, str]]:
    """Return what the arguments show of the sizes: an expression, its value, and where that was seen, in words."""
    facts: list[tuple[str, int, str]] = []
    for argument in op.arguments:
        value = arguments[argument.name]
        if argument.equals:
            facts.append((argument.equals, value, f"{argument.name} is {value}"))
        elif argument.scalar_type is list:
            if argument.length and value is not None:
                facts.append((argument.length, len(value), f"{argument.name} has {len(value)} items"))
        elif value is not None and argument.shape is not None:
            shape = value.shape[1:] if argument.per_rank else value.shape
            origin = f"{argument.name} has shape {list(shape)}"
            if len(shape) != len(argument.shape):
                raise UsageError(f"{origin}, and is declared as [{', '.join(argument.shape)}]")
            facts += [(axis, length, origin) for axis, length in zip(argument.shape, shape, strict=True)]
    return facts


def _is_product(expression: str) -> bool:
    """Return whether it is a product of sizes, and so part of a contract. Other derived sizes only steer generation."""
    return all(factor.strip().isidentifier() for factor in expression.split("*"))


def _solve(expression: str, name: str, length: int, sizes: Mapping[str, int]) -> int | None:
    """Return the value of `name` at which the expression is `length`, or None.

    It bisects, as shapes grow with their sizes.
    """
    if expression == name:
        return length
    low, high = min(length, 1), max(length, 1) * 4096
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if evaluate(expression, {**sizes, name: middle}) < length else (low, middle)
    # Zero comes last, as the size may be a divisor.
    with suppress(DefinitionError, ZeroDivisionError):
        return next((each for each in (low, 0) if evaluate(expression, {**sizes, name: each}) == length), None)
    return None


def _missing(argument: Argument) -> Any:
    always_none = not argument.is_tensor and argument.scalar_type is None
    is_supplied = argument.role is Role.OUT or argument.gradient_of is not None or argument.position is not None
    if argument.optional or always_none or is_supplied or argument.default is not None:
        return argument.default
    raise UsageError(f"argument {argument.name} is missing")


def _typed(argument: Argument, array: Array, ranks: int) -> Array:
    if array.dtype.kind == "V" and array.dtype not in argument.dtypes:
        # An .npz file keeps bfloat16 and float8 only as raw bytes.
        raw = [dtype for dtype in argument.dtypes if dtype.isbuiltin != 1 and dtype.itemsize == array.itemsize]
        array = array.view(raw[0]) if len(raw) == 1 else array
    if array.dtype not in argument.dtypes:
        dtypes = " or ".join(map(str, argument.dtypes))
        raise UsageError(f"{argument.name} is {array.dtype}, and must be {dtypes}{_hint(array, argument.dtypes)}")
    if argument.per_rank and ranks == 1 and (argument.shape is None or array.ndim == len(argument.shape)):
        return array if argument.shape is None and array.shape[:1] == (1,) else array[None]
    if argument.per_rank and array.shape[:1] != (ranks,):
        raise UsageError(f"{argument.name} has shape {list(array.shape)}; its first axis must be the {ranks} ranks")
    return array


def _scalar(argument: Argument, value: Any) -> Any:
    if argument.scalar_type is None:
        raise UsageError(f"{argument.name} must be None, so leave it out")
    array = np.asarray(value)
    if argument.scalar_type is list:
        if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
            raise UsageError(f"{argument.name} must be a list of integers, not {array.dtype} {list(array.shape)}")
        return array.tolist()
    kinds = {bool: "biu", int: "iu", float: "iuf", str: "U"}[argument.scalar_type]
    if array.size != 1 or array.dtype.kind not in kinds:
        found = f"{array.dtype} of shape {list(array.shape)}"
        raise UsageError(f"{argument.name} must be one {argument.scalar_type.__name__}, not {found}")
    scalar = argument.scalar_type(array.item())
    if argument.choices and scalar not in argument.choices:
        raise UsageError(f"{argument.name} is {scalar!r}, and must be one of {list(argument.choices)}")
    if argument.range and not argument.range[0] <= scalar <= argument.range[1]:
        raise UsageError(f"{argument.name} is {scalar!r}, and must be from {argument.range[0]} to {argument.range[1]}")
    return scalar


def _dtypes(op: Op, arguments: Arguments) -> dict[str, str]:
    first: dict[str, str] = {}
    for tensor in op.tensors:
        if tensor.dtypes in op.dtype_params and arguments[tensor.name] is not None:
            peer = first.setdefault(op.dtype_params[tensor.dtypes], tensor.name)
            if arguments[peer].dtype != arguments[tensor.name].dtype:
                dtypes = f"{arguments[tensor.name].dtype} and {arguments[peer].dtype}"
                raise UsageError(f"{tensor.name} and {peer} must have one dtype, and are {dtypes}")
    return {param: arguments[name].dtype.name for param, name in first.items()}


def conform_outputs(op: Op, given: Outputs, arguments: Arguments, ranks: int) -> dict[str, Array]:
    """The expected outputs of a call whose arguments conform."""
    require_known(f"output of {op.name}", given, [output.name for output in op.outputs])
    given = unpacked(op.outputs, given)
    return {name: _conform_output(op, op.named[name], array, arguments, ranks) for name, array in given.items()}


def _conform_output(op: Op, output: Argument, array: Array, arguments: Arguments, ranks: int) -> Array:
    name, dtype = output.name, op.output_dtype(output, arguments)
    if name in arguments and arguments[name] is None:
        raise UsageError(f"out.{name} is given, and the argument {name} is not")
    if array.dtype.kind == "V" and array.itemsize == dtype.itemsize:
        array = array.view(dtype)
    array = without_column(op, output, array)
    if op.has_ranks and ranks == 1:
        axes_of_one_rank = arguments[name].ndim - 1 if name in arguments else len(output.shape or array.shape[1:])
        array = array[None] if array.ndim == axes_of_one_rank else array
    shape = arguments[name].shape if name in arguments else array.shape
    if (array.dtype, array.shape) != (dtype, shape):
        raise UsageError(
            f"out.{name} is {array.dtype} {list(array.shape)}, and must be {dtype} {list(shape)}{_hint(array, [dtype])}"
        )
    return array


def _hint(array: Array, wanted: Sequence[DType]) -> str:
    if array.dtype == np.uint16 and BFLOAT16 in wanted:
        return ". Paddle's .numpy() gives bfloat16 as uint16: save array.view(ml_dtypes.bfloat16)"
    return ""
