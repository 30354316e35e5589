"""Arguments that play no part in an op's cases: outputs that never change, and inputs that never matter."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from conformance.audit.examiner import AuditCall, Examiner
from conformance.spec.argument import Argument, Role, Trait
from conformance.spec.call import Outputs
from conformance.spec.dtypes import Array, is_float, same_bits
from conformance.spec.op import Op

_VARIANTS = 3
_IDLE = (Trait.UNUSED, Trait.SCRATCH)


class Idle(NamedTuple):
    kind: str
    message: str
    argument: str


def idle_outputs(op: Op, samples: Sequence[AuditCall]) -> Iterator[Idle]:
    for name in (output.name for output in op.outputs):
        pairs = [
            (each.trial.inputs[0].arguments.get(name), each.outputs[name]) for each in samples if name in each.outputs
        ]
        if op.named[name].position is not None and not pairs:
            continue
        if all(before is not None and same_bits(before, after) for before, after in pairs):
            message = f"{name} is never exercised: the reference leaves it as the cases supplied it."
            yield Idle("unexercised", message, name)
        elif len({each.trial for each in samples}) > 1 and _is_constant([after for _, after in pairs]):
            yield Idle("constant", f"{name} never changes: it holds one value in every case.", name)


def _is_constant(arrays: Sequence[Array]) -> bool:
    filled = [array for array in arrays if array.size]
    return all((array == filled[0].flat[0]).all() for array in filled)


def idle_inputs(op: Op, examiner: Examiner) -> Iterator[Idle]:
    for argument in op.arguments:
        has_values = argument.role is Role.IN or (argument.scalar_type in (bool, int, float) and not argument.equals)
        is_seed = any(each.seed == argument.name for each in op.sampled.values())
        if (has_values or argument.choices) and not is_seed and argument.traits.isdisjoint(_IDLE):
            kernels = (partial(_with_other_values, argument, variant) for variant in range(_VARIANTS))
            if not any(map(examiner.catches, kernels)):
                hint = "if the op ignores its values, mark it Unused"
                message = f"{argument.name} never matters: changing it changes no output; {hint}."
                yield Idle("irrelevant", message, argument.name)


def _with_other_values(argument: Argument, variant: int, sample: AuditCall) -> Outputs:
    value = sample.arguments[argument.name]
    if value is None:
        return sample.outputs
    if argument.choices:
        other: Any = argument.choices[(argument.choices.index(value) + 1 + variant) % len(argument.choices)]
    else:
        array = np.asarray(value)
        changed = _changed(array, variant)
        other = np.asarray(changed, array.dtype) if argument.is_tensor else changed.item()
    return sample.run(sample.trial.op, {**sample.arguments, argument.name: other})


def _changed(array: Array, variant: int) -> Any:
    number = array.dtype.type
    if variant == 0:
        return np.zeros_like(array)
    if variant == 1:
        return array + number(1)
    if is_float(array.dtype):
        return array * number(2)
    return ~array if array.dtype.kind == "b" else array - number(1)
