"""Passing values between the stages of a graph. Every value has a leading rank axis."""

from collections.abc import Mapping, Sequence

import numpy as np

from conformance.cases.binding import bind_sizes, fill_outs
from conformance.spec.call import Arguments, Outputs
from conformance.spec.dtypes import Array, convert
from conformance.spec.errors import DefinitionError, UsageError
from conformance.spec.expressions import evaluate
from conformance.spec.graph import Stage, Trace, Value
from conformance.spec.op import Op

Values = dict[Value, Array]


def input_values(graph: Op, traced: Trace, arguments: Arguments, ranks: int) -> Values:
    values = {}
    for name, value in traced.inputs.items():
        array = arguments[name]
        values[value] = array if graph.named[name].per_rank else np.broadcast_to(array, (ranks, *array.shape))
    return values


def rearranged(stage: Stage, array: Array, sizes: Mapping[str, int]) -> Array:
    """The result of a cast or a reshape."""
    if stage.kind == "cast":
        return convert(array, stage.outputs[0].dtype)
    try:
        return array.reshape(len(array), *(evaluate(axis, sizes) for axis in stage.arguments["shape"]))
    except (NameError, ValueError) as error:
        raise DefinitionError(f"a reshape to {stage.arguments['shape']} fails: {error}") from error


def stage_calls(stage: Stage, values: Values) -> list[Arguments]:
    """The arguments of an op stage: one set for each rank, or a single one for an op that sees all ranks."""
    op = stage.op
    assert op is not None
    ranks = len(values[stage.sources[0]])
    calls: list[Arguments] = []
    for rank in range(1 if op.has_ranks else ranks):
        arguments = dict(stage.arguments)
        for name, value in stage.arguments.items():
            if isinstance(value, Value):
                arguments[name] = values[value] if op.named[name].per_rank else values[value][rank, ...]
        try:
            calls.append(fill_outs(op, arguments, bind_sizes(op, arguments), ranks))
        except UsageError as error:
            raise DefinitionError(f"the stage {op.name} gets arguments that it does not take: {error}") from None
    return calls


def stacked_outputs(stage: Stage, outputs: Sequence[Outputs]) -> Values:
    """The inverse of `stage_calls`."""
    assert stage.op is not None
    present = [value for value in stage.outputs if value.name in outputs[0]]
    if stage.op.has_ranks:
        return {value: outputs[0][value.name] for value in present}
    return {value: np.stack([each[value.name] for each in outputs]) for value in present}
