"""An op's contract."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from conformance.model.argument import Argument
from conformance.model.call import Arguments
from conformance.model.comparisons import Allowance, Comparison, Quantized, is_quantized
from conformance.model.dtypes import FLOAT64, Array, DType, as_dtype, is_float
from conformance.model.expressions import evaluate
from conformance.model.implementation import Implementation
from conformance.model.sizes import Size
from conformance.model.target import Target


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    arguments: tuple[Argument, ...]
    returns: tuple[Argument, ...] = ()
    reference: Callable[..., Any] | None = None
    reference_target: Target | None = None  # whose tensors the reference takes, where those are not NumPy's
    widest_float: DType | None = FLOAT64  # that the reference takes there; None leaves each tensor in its own dtype
    wiring: Callable[..., Any] | None = None  # a graph has this in place of a reference
    summary: str = ""
    file: Path | None = None
    sizes: Mapping[str, Size] = field(default_factory=dict)
    derived: Mapping[str, str] = field(default_factory=dict)
    choices: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    tags: Sequence[str] = ()
    environment: Sequence[str] = ()  # the choices that are environment variables
    inputs: Callable[..., Mapping[str, Any]] | None = None
    cases: Sequence[Mapping[str, Any]] = ()
    production: Sequence[Mapping[str, Any]] = ()
    work: str | None = None
    compare: Mapping[str, Comparison] = field(default_factory=dict)
    allowance: Mapping[str, Allowance] = field(default_factory=dict)
    unspecified: Mapping[str, Callable[..., Array]] = field(default_factory=dict)
    implementations: Sequence[Implementation] = ()
    # An op that was inferred from example calls states no dtypes or shapes, and its cases are those calls, by id.
    is_inferred: bool = False
    examples: Mapping[str, Arguments] = field(default_factory=dict)

    @cached_property
    def named(self) -> dict[str, Argument]:
        return {argument.name: argument for argument in self.arguments + self.returns}

    @cached_property
    def tensors(self) -> tuple[Argument, ...]:
        return tuple(argument for argument in self.arguments if argument.is_tensor)

    @cached_property
    def outputs(self) -> tuple[Argument, ...]:
        return tuple(argument for argument in self.named.values() if argument.is_output)

    @cached_property
    def has_ranks(self) -> bool:
        return any(argument.per_rank for argument in self.arguments)

    @cached_property
    def dtype_params(self) -> dict[tuple[DType, ...], str]:
        """The case parameter behind each set of dtypes. Arguments with the same set share one dtype in a call."""
        params: dict[tuple[DType, ...], str] = {}
        for argument in self.tensors:
            if len(argument.dtypes) > 1:
                params.setdefault(argument.dtypes, f"{argument.name}_dtype" if params else "dtype")
        return params

    @cached_property
    def takes_floats(self) -> bool:
        return any(is_float(dtype) for argument in self.tensors for dtype in argument.dtypes)

    @property
    def has_reference(self) -> bool:
        return self.reference is not None or self.wiring is not None

    def dtype_for(self, argument: Argument, params: Mapping[str, Any]) -> DType:
        if len(argument.dtypes) == 1:
            return argument.dtypes[0]
        return as_dtype(params[self.dtype_params[argument.dtypes]])

    def output_dtype(self, output: Argument, arguments: Mapping[str, Any]) -> DType:
        comparison = self.compare.get(output.name)
        if isinstance(comparison, Quantized) and is_quantized(comparison, arguments):
            return as_dtype(comparison.dtype)
        if len(output.dtypes) == 1:
            return output.dtypes[0]
        peers = (arguments[peer.name] for peer in self.tensors if peer.dtypes == output.dtypes)
        return as_dtype(next(peer.dtype for peer in peers if peer is not None))

    def work_for(self, params: Mapping[str, Any]) -> int:
        """The declared estimate of a call's work, or else the number of elements in its tensors."""
        elements = sum(math.prod(tensor.shape_for(params) or (1,)) for tensor in self.named.values())
        return max(elements, evaluate(self.work, params)) if self.work else elements

    def arguments_of_rank(self, arguments: Arguments, rank: int) -> Arguments:
        if not self.has_ranks:
            return arguments
        stacked = [tensor.name for tensor in self.tensors if tensor.per_rank and arguments[tensor.name] is not None]
        return {**arguments, **{name: arguments[name][rank, ...] for name in stacked}}
