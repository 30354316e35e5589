"""Faults that any kernel can have. Each is simulated by changing the reference's inputs or outputs."""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from functools import partial

import numpy as np

from conformance.cases.binding import bind_sizes
from conformance.cases.poison import poisoned
from conformance.cases.space import Space
from conformance.spec.argument import Argument, Role
from conformance.spec.call import Arguments, Fill, Outputs
from conformance.spec.dtypes import DType, as_dtype, convert, is_float
from conformance.spec.op import Op

_LAUNCH_LIMITS = (64, 256, 1024)
_MODEL_WIDTH, _SMALL = 768, 1e-4
_NARROWINGS = (("int64", "int32"), ("int32", "int16"), ("float32", "bfloat16"))


@dataclass(frozen=True)
class SeededFault:
    name: str
    description: str
    _: KW_ONLY
    argument: str | None = None
    on_inputs: Callable[[Arguments], Arguments] | None = None
    on_outputs: Callable[[Arguments, Outputs], Outputs] | None = None


def generic_faults(op: Op) -> Iterator[SeededFault]:
    yield from _wrong_outputs(op)
    yield from _early_stops(op)
    for size in op.sizes:
        if _can_be(op, size, _MODEL_WIDTH):
            description = f"goes wrong where {size} is a large multiple of 64 and no power of two"
            yield SeededFault(f"wide-{size}", description, on_outputs=partial(_wrong_at_model_widths, op, size))
    yield from _lost_precision(op)


def _wrong_outputs(op: Op) -> Iterator[SeededFault]:
    for output in op.outputs:
        if output.position:
            continue
        name = output.name
        unwritten = partial(_stop_at, op, [name], 0)
        yield SeededFault(f"{name}-unwritten", f"never writes {name}", argument=name, on_outputs=unwritten)
        yield SeededFault(
            f"{name}-zeros", f"fills {name} with zeros", argument=name, on_outputs=partial(_scale, name, 0.0)
        )
        if any(map(is_float, output.dtypes)):
            scaled = partial(_scale, name, 1.1)
            yield SeededFault(f"{name}-scaled", f"gives {name} 10% too large", argument=name, on_outputs=scaled)


def _early_stops(op: Op) -> Iterator[SeededFault]:
    leading = {output.name: output.shape[0] for output in op.outputs if output.shape and not output.shape[0].isdigit()}
    for axis in dict.fromkeys(leading.values()):
        names = [name for name, first in leading.items() if first == axis]
        yield SeededFault(f"last-{axis}", f"leaves out the last {axis}", on_outputs=partial(_stop_at, op, names, -1))
        for limit in _LAUNCH_LIMITS:
            if _can_exceed(op, axis, limit):
                stop = partial(_stop_at, op, names, limit)
                yield SeededFault(
                    f"first-{limit}-{axis}", f"handles only the first {limit} along {axis}", on_outputs=stop
                )


def _lost_precision(op: Op) -> Iterator[SeededFault]:
    for scalar in filter(_may_be_small, op.arguments):
        name = scalar.name
        flush = partial(_flush_scalar, name)
        yield SeededFault(f"small-{name}", f"takes a small {name} for zero", argument=name, on_inputs=flush)
    if op.wiring is not None:  # a graph's first stages may round its inputs anyway
        return
    read = [tensor for tensor in op.tensors if tensor.role is not Role.OUT]
    for pair in _NARROWINGS:
        wide, narrow = map(as_dtype, pair)
        if any(wide in tensor.dtypes for tensor in read):
            description = f"passes {wide} values through {narrow}"
            yield SeededFault(f"through-{narrow}", description, on_inputs=partial(_narrow, wide, narrow))


def _can_be(op: Op, size: str, length: int) -> bool:
    space = Space(op)
    plainest = {name: values[0] for name, values in space.choices.items()}
    case = space.case({**plainest, **dict.fromkeys(space.sizes, 1), size: length}, pinned=[size])
    is_an_axis = any(size in (tensor.shape or ()) for tensor in op.tensors)
    return is_an_axis and case is not None and case.params[size] == length


def _wrong_at_model_widths(op: Op, size: str, arguments: Arguments, outputs: Outputs) -> Outputs:
    length = bind_sizes(op, arguments).get(size, 0)
    if length % 64 or length.bit_count() <= 1:
        return outputs
    return {name: poisoned(array.shape, array.dtype, Fill.OTHER_POISON) for name, array in outputs.items()}


def _may_be_small(scalar: Argument) -> bool:
    """Whether the scalar is like an epsilon: its default, or an end of its range, is tiny."""
    values = (scalar.default, *(scalar.range or ()))
    return scalar.scalar_type is float and any(value and 0 < value < _SMALL for value in values)


def _flush_scalar(name: str, arguments: Arguments) -> Arguments:
    return {**arguments, name: 0.0} if 0 < arguments[name] < _SMALL else arguments


def _can_exceed(op: Op, axis: str, limit: int) -> bool:
    sizes = Space(op).sizes
    if axis not in sizes:
        return False
    bound = max(sizes[axis].only, default=sizes[axis].max)
    return _can_exceed(op, bound, limit) if isinstance(bound, str) else bound is None or bound > limit


def _stop_at(op: Op, names: list[str], stop: int, arguments: Arguments, outputs: Outputs) -> Outputs:
    faulty = dict(outputs)
    for name in set(names) & outputs.keys():
        array = faulty[name] = outputs[name].copy()
        before = arguments[name] if name in arguments else poisoned(array.shape, array.dtype)
        if stop == 0:
            array[...] = before
        elif op.has_ranks:
            array[:, stop:] = before[:, stop:]
        else:
            array[stop:] = before[stop:]
    return faulty


def _scale(name: str, factor: float, arguments: Arguments, outputs: Outputs) -> Outputs:
    if name not in outputs:
        return outputs
    return {**outputs, name: convert(np.asarray(outputs[name].astype(np.float64) * factor), outputs[name].dtype)}


def _narrow(wide: DType, narrow: DType, arguments: Arguments) -> Arguments:
    return {
        name: value.astype(narrow).astype(wide) if isinstance(value, np.ndarray) and value.dtype == wide else value
        for name, value in arguments.items()
    }
