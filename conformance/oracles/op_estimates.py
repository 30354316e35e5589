"""Estimating an op's outputs: from its reference, from given outputs, or from both."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from conformance.comparison import calibration
from conformance.comparison.stated import stated_limit
from conformance.inputs.binding import bind_sizes, without_column
from conformance.inputs.poison import poison_value
from conformance.model.argument import Argument, Role
from conformance.model.call import Arguments, Fill, Outputs
from conformance.model.comparisons import Exact, Quantized, TopK, is_quantized
from conformance.model.dtypes import FLOAT64, Array, DType, is_float
from conformance.model.errors import DefinitionError
from conformance.model.op import Op
from conformance.oracles.noise import Perturb, measure_noise
from conformance.oracles.question import Estimate, Estimates, Owner, Question
from conformance.worker.reference import call_by_name, run_reference

_UNWRITTEN = -1.2345678901234e-123


def op_estimates(op: Op, question: Question) -> Estimates:
    """An output that neither the reference nor the question gives is left out."""
    reference = _Reference(op, question)
    _require_declared_shapes(op, question.arguments, question.given, "the expected outputs have")
    outputs = [output for output in op.outputs if question.arguments.get(output.name, output) is not None]
    known = [output for output in outputs if op.reference is not None or output.name in question.given]
    ranks = question.ranks if op.has_ranks else 1
    return [{output.name: reference.estimate(output, rank) for output in known} for rank in range(ranks)]


def centred_on(estimate: Estimate, given: Array, is_truth: bool) -> Estimate:
    """Given outputs take the reference's place. Each side may be off by the limit, so it is doubled."""
    limit = estimate.limit
    if limit is not None and given.shape != estimate.shape:
        shapes = f"{list(given.shape)}, and the op's reference gives {list(estimate.shape)}"
        raise DefinitionError(f"the expected {estimate.owner.output} has shape {shapes}")
    if limit is not None and estimate.rounded_to is not None:
        given, limit = given.astype(FLOAT64), 2 * limit + 0.5
    elif limit is not None and not is_truth:
        limit = 2 * limit
    return replace(estimate, value=given, shape=given.shape, limit=limit)


def unspecified_elements(op: Op, name: str, arguments: Arguments, shape: tuple[int, ...]) -> Array | None:
    if name not in op.unspecified:
        return None
    mask = np.asarray(call_by_name(op.unspecified[name], arguments), bool)
    try:
        return np.broadcast_to(mask, shape)
    except ValueError:
        raise DefinitionError(f"the unspecified elements of {name} have shape {mask.shape}, not {shape}") from None


class _Reference:
    """Each kind of run is made when an output first needs it."""

    def __init__(self, op: Op, question: Question) -> None:
        self._op, self._question, self._arguments = op, question, question.arguments

    def estimate(self, output: Argument, rank: int) -> Estimate:
        op, question, name = self._op, self._question, output.name
        arguments = op.arguments_of_rank(self._arguments, rank)
        comparison = question.tolerances.get(name) or op.compare.get(name)
        dtype = question.given[name].dtype if op.is_inferred else self._dtype(name)
        rounded_to = dtype if is_quantized(comparison, self._arguments) else None
        is_stated = comparison is not None and not isinstance(comparison, Quantized)
        needs_limit = not is_stated and (rounded_to is not None or is_float(dtype))
        given = (
            without_column(op, output, self._of_rank(question.given[name], rank)) if name in question.given else None
        )

        value, limit = given, None
        if needs_limit and op.reference is not None:
            value, limit = self._of_rank(self._truth[name], rank), self._of_rank(self._limits[name], rank)
        elif needs_limit and given is not None:
            limit = self._default_limit(given, dtype)
        elif given is None and (question.needs_values or not isinstance(comparison, TopK) or name not in arguments):
            exact = self._native if isinstance(op.compare.get(name), Exact) else self._truth
            value = self._of_rank(exact[name], rank)

        shape = arguments[name].shape if value is None else value.shape
        estimate = Estimate(
            owner=Owner(op.name, name, arguments, shape, dtype),
            comparison=comparison,
            shape=shape,
            dtype=dtype,
            value=value,
            limit=limit,
            rounded_to=rounded_to,
            unspecified=unspecified_elements(op, name, arguments, shape),
        )
        if given is None or op.reference is None:
            return estimate
        return centred_on(estimate, given, question.given_is_truth)

    def _default_limit(self, given: Array, dtype: DType) -> Array:
        """With no reference, nothing can be calibrated."""
        if not is_float(dtype):
            # Two correct kernels can fall on either side of a rounding boundary.
            return np.full((), 0.5)
        precision = dtype if self._op.is_inferred else self._precision(dtype)
        return stated_limit(given, precision, None) * calibration.sum_allowance(precision, self._question.sum_length)

    def _of_rank(self, array: Array, rank: int) -> Array:
        return array[rank, ...] if self._op.has_ranks else array

    def _dtype(self, name: str) -> DType:
        return self._op.output_dtype(self._op.named[name], self._arguments)

    @cached_property
    def _native(self) -> dict[str, Array]:
        return run_reference(self._op, self._arguments)

    @cached_property
    def _truth(self) -> dict[str, Array]:
        outs = [tensor.name for tensor in self._op.tensors if tensor.role is Role.OUT]

        def widened(name: str, array: Array) -> Array:
            return np.full(array.shape, _UNWRITTEN) if name in outs else calibration.widen(array, FLOAT64)

        truth = run_reference(self._op, self._arguments, widened)
        # A reference that breaks its own declaration would get a correct kernel blamed.
        _require_written(self._op, truth, outs)
        _require_declared_shapes(self._op, self._arguments, truth, f"the reference of {self._op.name} returns")
        return truth

    @cached_property
    def _input_floats(self) -> list[DType]:
        arrays = (self._arguments[tensor.name] for tensor in self._op.tensors if tensor.role is not Role.OUT)
        return [array.dtype for array in arrays if array is not None and is_float(array.dtype)]

    def _precision(self, dtype: DType) -> DType:
        """A kernel may round its partial results to the coarsest float in the call, though not to a float8 input's."""
        inputs = [each for each in self._input_floats if each.itemsize > 1]
        return calibration.coarsest([*inputs, dtype] if is_float(dtype) else inputs)

    @cached_property
    def _limits(self) -> dict[str, Array]:
        def run(perturb: Perturb) -> Outputs:
            return run_reference(self._op, self._arguments, lambda name, array: perturb(name, array, array.dtype))

        if not self._question.needs_limits:
            return {name: np.zeros(array.shape) for name, array in self._truth.items()}
        dtypes = {name: self._dtype(name) for name in self._truth}
        floats = [name for name, array in self._truth.items() if is_float(array.dtype) or is_float(dtypes[name])]
        floats += [name for name in self._truth if is_quantized(self._op.compare.get(name), self._arguments)]
        precisions = {name: self._precision(dtypes[name]) for name in floats}
        coarsest = calibration.coarsest(self._input_floats) if self._input_floats else None
        return {
            name: noise.limit(dtypes[name] if is_float(dtypes[name]) else precisions[name], self._question.sum_length)
            for name, noise in measure_noise(run, self._truth, precisions, coarsest).items()
        }


def _require_written(op: Op, truth: Mapping[str, Array], outs: Sequence[str]) -> None:
    for name in truth.keys() & outs - op.unspecified.keys():
        # Narrow integers are left out, because they hold their poison by chance.
        marker = _UNWRITTEN if is_float(truth[name].dtype) else poison_value(truth[name].dtype, Fill.POISON)
        if truth[name].itemsize >= 4 and (truth[name] == marker).any():
            remedy = "declare it InOut, or say which elements are unspecified"
            raise DefinitionError(f"the reference of {op.name} leaves part of {name} unwritten: {remedy}")


def _require_declared_shapes(op: Op, arguments: Arguments, outputs: Outputs, heading: str) -> None:
    shaped = [output for output in op.returns if output.shape is not None and output.name in outputs]
    sizes = bind_sizes(op, arguments) if shaped else {}
    for output in shaped:
        array = without_column(op, output, outputs[output.name])
        shape = array.shape[1:] if op.has_ranks else array.shape
        if output.shape_for(sizes) not in (None, shape):
            axes = ", ".join(output.shape or ())
            raise DefinitionError(f"{heading} {output.name} with shape {list(shape)}, and declares [{axes}]")
