"""A graph as a list of stages, traced from its plain Python body."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np

from conformance.model.argument import Role
from conformance.model.dtypes import DType
from conformance.model.errors import DefinitionError, describe_exception

if TYPE_CHECKING:
    from conformance.model.op import Op

_creation_order = count()


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor inside a graph: an input, or one output of a stage."""

    name: str
    dtype: DType
    stage: Stage | None = None

    def astype(self, dtype: Any) -> Value:
        return _add_stage("cast", {"x": self}, {self.name: np.dtype(dtype)})[0]

    def reshape(self, *shape: int | str) -> Value:
        """Axes are numbers or expressions of the graph's sizes."""
        return _add_stage("reshape", {"x": self, "shape": tuple(map(str, shape))}, {self.name: self.dtype})[0]


@dataclass(frozen=True, eq=False)
class Stage:
    kind: str  # "cast", "reshape" or the name of `op`
    arguments: Mapping[str, Any]  # values and constants
    op: Op | None = None
    outputs: list[Value] = field(default_factory=list)
    order: int = field(default_factory=_creation_order.__next__)

    @property
    def sources(self) -> list[Value]:
        return [value for value in self.arguments.values() if isinstance(value, Value)]


@dataclass(frozen=True)
class Trace:
    inputs: dict[str, Value]
    stages: dict[Stage, str]  # in order, each with its unique name
    outputs: dict[str, Value]


def _add_stage(kind: str, arguments: Mapping[str, Any], outputs: dict[str, DType], op: Op | None = None) -> list[Value]:
    stage = Stage(kind, arguments, op)
    stage.outputs.extend(Value(name, dtype, stage) for name, dtype in outputs.items())
    return stage.outputs


def add_op_stage(op: Op, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Value | tuple[Value, ...]:
    """Return the op's outputs, mutated ones included, as new values."""
    given = dict(zip((argument.name for argument in op.arguments), args, strict=False)) | dict(kwargs)
    if len(args) > len(op.arguments) or given.keys() - {argument.name for argument in op.arguments}:
        raise DefinitionError(f"{op.name} takes {', '.join(argument.name for argument in op.arguments)}")
    if op.reference is None:
        raise DefinitionError(f"{op.name} has no reference of its own, so it cannot be a stage")
    arguments = {argument.name: given.get(argument.name, argument.default) for argument in op.arguments}
    for tensor in op.tensors:
        value = arguments[tensor.name]
        if value is None and (tensor.optional or tensor.role is Role.OUT):
            continue
        if not isinstance(value, Value) or value.dtype not in tensor.dtypes:
            dtypes = " or ".join(map(str, tensor.dtypes))
            raise DefinitionError(f"{op.name}: {tensor.name} must be a {dtypes} tensor of the enclosing graph")
    outputs = {output.name: op.output_dtype(output, arguments) for output in op.outputs}
    values = _add_stage(op.name, arguments, outputs, op)
    return values[0] if len(values) == 1 else tuple(values)


def stages_behind(value: Value, known: Mapping[Value, Any]) -> list[Stage]:
    """The stages that lead to `value` from the inputs and the `known` values, in order."""
    found: set[Stage] = set()
    pending = [value]
    while pending:
        current = pending.pop()
        if current not in known and current.stage is not None and current.stage not in found:
            found.add(current.stage)
            pending += current.stage.sources
    return sorted(found, key=lambda stage: stage.order)


def trace(graph: Op, arguments: Mapping[str, Any]) -> Trace:
    """Run the graph's body. `arguments` gives each tensor's dtype, and each scalar and None as it is."""
    assert graph.wiring is not None
    present = [tensor.name for tensor in graph.tensors if arguments[tensor.name] is not None]
    inputs = {name: Value(name, arguments[name].dtype) for name in present}
    try:
        returned = graph.wiring(**{**arguments, **inputs})
    except Exception as error:
        raise DefinitionError(f"the graph {graph.name} cannot be traced: {describe_exception(error)}") from error
    values = returned if isinstance(returned, tuple) else (returned,)
    if len(values) != len(graph.returns) or not all(isinstance(value, Value) for value in values):
        raise DefinitionError(f"the graph {graph.name} must return {len(graph.returns)} tensors, as it declares")
    reached = {stage for value in values for stage in stages_behind(value, {})}
    seen: Counter[str] = Counter()
    names = {}
    for stage in sorted(reached, key=lambda stage: stage.order):
        seen[stage.kind] += 1
        names[stage] = stage.kind if seen[stage.kind] == 1 else f"{stage.kind}_{seen[stage.kind]}"
    return Trace(inputs, names, {output.name: value for output, value in zip(graph.returns, values, strict=True)})
