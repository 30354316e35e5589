"""Estimating an op's outputs: from its reference, from given outputs, or from both."""

from dataclasses import replace

import numpy as np

from conformance.cases.binding import without_column
from conformance.judge.comparison import calibration
from conformance.judge.comparison.stated import stated_limit
from conformance.judge.oracles.question import Estimate, Estimates, Owner, Question
from conformance.judge.oracles.reference_runs import ReferenceRuns, require_declared_shapes
from conformance.judge.oracles.unstable import Span
from conformance.spec.argument import Argument
from conformance.spec.call import Arguments
from conformance.spec.comparisons import Allowance, AnyOrder, Exact, Quantized, TopK, is_quantized
from conformance.spec.dtypes import FLOAT64, Array, DType, is_float
from conformance.spec.errors import DefinitionError
from conformance.spec.op import Op
from conformance.workers.serving.reference import call_by_name


def op_estimates(op: Op, question: Question) -> Estimates:
    """Return an estimate of each output on each rank. One that neither reference nor question gives is left out."""
    runs = ReferenceRuns(op, question)
    require_declared_shapes(op, question.arguments, question.given, "the expected outputs have")
    outputs = [output for output in op.outputs if question.arguments.get(output.name, output) is not None]
    if op.reference is None:
        known = [output for output in outputs if output.name in question.given]
    else:
        known = [output for output in outputs if output.position is None or output.name in runs.truth]
        for output in (each for each in known if op.has_open_signature and each.name not in runs.truth):
            raise DefinitionError(f"with wider floats, the reference of {op.name} gives no {output.name}")
    ranks = question.ranks if op.has_ranks else 1
    return [{output.name: _estimate(op, question, runs, output, rank) for output in known} for rank in range(ranks)]


def centred_on(estimate: Estimate, given: Array, is_truth: bool) -> Estimate:
    """Return the estimate with `given` in the place of the reference's value.

    Unless `given` is the truth, each side may be off by the limit, so the limit is doubled.
    """
    limit = estimate.limit
    if (limit is not None or estimate.span is not None) and given.shape != estimate.shape:
        shapes = f"{list(given.shape)}, and the op's reference gives {list(estimate.shape)}"
        raise DefinitionError(f"the expected {estimate.owner.output} has shape {shapes}")
    if limit is not None and estimate.rounded_to is not None:
        given, limit = given.astype(FLOAT64), 2 * limit + 0.5
    elif limit is not None and not is_truth:
        limit = 2 * limit
    span = estimate.span
    if span is not None:
        is_stable = span.low == span.high
        span = Span(np.where(is_stable, given, span.low), np.where(is_stable, given, span.high))
    return replace(estimate, value=given, shape=given.shape, limit=limit, span=span)


def unspecified_elements(op: Op, name: str, arguments: Arguments, shape: tuple[int, ...]) -> Array | None:
    if name not in op.unspecified:
        return None
    mask = np.asarray(call_by_name(op.unspecified[name], arguments))
    if mask.dtype != bool and not (mask.ndim and np.isin(mask, (0, 1)).all()):
        raise DefinitionError(f"the unspecified elements of {name} must be given as booleans, not as {mask.dtype}")
    try:
        return np.broadcast_to(mask.astype(bool), shape)
    except ValueError:
        raise DefinitionError(f"the unspecified elements of {name} have shape {mask.shape}, not {shape}") from None


def _estimate(op: Op, question: Question, runs: ReferenceRuns, output: Argument, rank: int) -> Estimate:
    def of_rank(array: Array) -> Array:
        return array[rank, ...] if op.has_ranks else array

    name, arguments = output.name, op.arguments_of_rank(question.arguments, rank)
    comparison = question.tolerances.get(name) or op.compare.get(name)
    dtype = runs.dtype(name)
    rounded_to = dtype if is_quantized(comparison, arguments) else None
    is_stated = comparison is not None and not isinstance(comparison, Quantized | AnyOrder)
    needs_limit = not is_stated and (rounded_to is not None or is_float(dtype))
    given = without_column(op, output, of_rank(question.given[name])) if name in question.given else None

    # Such an output needs no run of the reference, unless another output's comparison may ask for it.
    is_ranked_in_place = isinstance(comparison, TopK) and name in arguments and len(op.compare) == 1
    value, limit, span = given, None, None
    if needs_limit and op.reference is not None:
        value, limit = of_rank(runs.truth[name]), of_rank(runs.limits[name])
    elif needs_limit and given is not None:
        precision = runs.precision(dtype)
        limit = _default_limit(given, precision, question.sum_length, op.allowance_for(name, question.allowances))
    elif given is None and (question.needs_values or not is_ranked_in_place):
        value = of_rank((runs.native if isinstance(op.compare.get(name), Exact) else runs.truth)[name])
    if comparison is None and not needs_limit and op.reference is not None and op.takes_floats and name in runs.spans:
        span = Span(of_rank(runs.spans[name].low), of_rank(runs.spans[name].high))

    shape = arguments[name].shape if value is None else value.shape
    estimate = Estimate(
        owner=Owner(op.name, name, arguments, shape, dtype),
        comparison=comparison,
        shape=shape,
        dtype=dtype,
        value=value,
        limit=limit,
        span=span,
        rounded_to=rounded_to,
        unspecified=unspecified_elements(op, name, arguments, shape),
    )
    if given is None or op.reference is None:
        return estimate
    return centred_on(estimate, given, question.given_is_truth)


def _default_limit(given: Array, precision: DType, sum_length: int, allowance: Allowance) -> Array:
    """Return the limit for a given output where there is no reference to calibrate one."""
    if not is_float(given.dtype):
        # Two correct kernels can fall on either side of a rounding boundary.
        return np.full((), 0.5)
    widening = calibration.sum_allowance(precision, sum_length, allowance.narrow_accumulator)
    return np.asarray(stated_limit(given, precision, None) * widening + allowance.floor)
