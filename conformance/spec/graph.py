"""A graph as a list of stages."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np

from conformance.spec.dtypes import DType
from conformance.spec.op import Op

_creation_order = count()


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor inside a graph: an input, or one output of a stage."""

    name: str
    dtype: DType
    stage: Stage | None = None

    def astype(self, dtype: Any) -> Value:
        return add_stage("cast", {"x": self}, {self.name: np.dtype(dtype)})[0]

    def reshape(self, *shape: int | str) -> Value:
        """Axes are numbers or expressions of the graph's sizes."""
        return add_stage("reshape", {"x": self, "shape": tuple(map(str, shape))}, {self.name: self.dtype})[0]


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

    @property
    def labels(self) -> dict[Value, str]:
        """A name for each value that a stage gives, such as `batch_matmul.y`."""
        return {value: f"{name}.{value.name}" for stage, name in self.stages.items() for value in stage.outputs}


def add_stage(kind: str, arguments: Mapping[str, Any], outputs: dict[str, DType], op: Op | None = None) -> list[Value]:
    stage = Stage(kind, arguments, op)
    stage.outputs.extend(Value(name, dtype, stage) for name, dtype in outputs.items())
    return stage.outputs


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
