"""Estimating a graph's outputs. Each is worked out from the nearest values that were observed before it, so that
blame lands on its own stages, and each inherits the comparison of the stage that gives it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conformance.cases.binding import bind_sizes
from conformance.declaration.tracing import trace
from conformance.judge.comparison import calibration
from conformance.judge.oracles.graph_reference import GraphReference, precision_of, rearrangements_before
from conformance.judge.oracles.op_estimates import centred_on, op_estimates, unspecified_elements
from conformance.judge.oracles.question import Estimate, Estimates, Owner, Question
from conformance.judge.oracles.scores import scores_of
from conformance.judge.oracles.unstable import Span
from conformance.spec.comparisons import Allowance, Exact, Quantized, TopK, is_quantized
from conformance.spec.dtypes import FLOAT64, Array, convert, is_float
from conformance.spec.graph import Stage, Value, stages_behind
from conformance.spec.op import Op
from conformance.workers.execution.graph_values import Values, input_values, rearranged, stacked_outputs, stage_calls
from conformance.workers.serving.reference import run_reference


def graph_estimates(graph: Op, question: Question) -> Estimates:
    estimator = _Estimator(graph, question)
    by_output = {output.name: estimator.estimates(output.name) for output in graph.returns}
    return [{name: estimates[rank] for name, estimates in by_output.items()} for rank in range(question.ranks)]


class _Estimator:
    def __init__(self, graph: Op, question: Question) -> None:
        self._graph, self._question = graph, question
        self._traced = trace(graph, question.arguments)
        self._inputs = input_values(graph, self._traced, question.arguments, question.ranks)
        self._sizes = bind_sizes(graph, question.arguments)

    def estimates(self, name: str) -> list[Estimate]:
        """Return the estimate of one output of the graph on each rank."""
        start, rearrangements = rearrangements_before(self._traced.outputs[name])
        after = self._earlier_outputs(name)
        known = self._known_before(start, after)
        if start.stage is None or start in known:
            estimates = [self._exactly(name, known[start][rank, ...], rank) for rank in range(self._question.ranks)]
        else:
            estimates = self._of_stage(
                start.stage, start, known, self._graph.allowance_for(name, self._question.allowances)
            )
        suspects = [self._traced.stages[stage] for stage in stages_behind(start, known) if stage.op]
        for stage in rearrangements:
            estimates = [self._rearranged(estimate, stage) for estimate in estimates]
        return [
            replace(self._as_output(name, estimate, rank), after=after, stages=suspects)
            for rank, estimate in enumerate(estimates)
        ]

    def _earlier_outputs(self, name: str) -> list[str]:
        outputs = self._traced.outputs
        behind = stages_behind(outputs[name], {})
        earlier = list(outputs)[: list(outputs).index(name)]
        return [other for other in earlier if _before_widening(outputs[other]).stage in behind]

    def _known_before(self, start: Value, earlier_outputs: Sequence[str]) -> Values:
        observed, known = self._question.observed, dict(self._inputs)
        for value, label in self._traced.labels.items():
            if label in observed and start.stage is not None and value.stage is not None:
                known |= {value: observed[label]} if value.stage.order < start.stage.order else {}
        for name in earlier_outputs:
            if name in observed:
                known.setdefault(_before_widening(self._traced.outputs[name]), observed[name])
        return known

    def _of_stage(self, stage: Stage, value: Value, known: Values, allowance: Allowance) -> list[Estimate]:
        """Return the estimate of one output of a stage on each rank.

        Where the stage's inputs are known bit for bit, it is judged just as its op would be.
        """
        assert stage.op is not None
        known = self._with_exact_stages(stages_behind(value, known)[:-1], known)
        question, reference = self._question, None
        if all(_is_exact(source, known) for source in stage.sources):
            calls = stage_calls(stage, {source: convert(known[source], source.dtype) for source in stage.sources})
        else:
            reference = GraphReference(stages_behind(value, known), known, self._sizes, question)
            calls = reference.declared_calls(stage)
        # With drift, the limit is measured over all the stages, and the last one's own is of no use.
        needs_limits = question.needs_limits and reference is None
        usual = Question({}, sum_length=question.sum_length, ranks=question.ranks, needs_values=True)
        usual = replace(usual, allowances={value.name: allowance}, effort=question.effort)
        questions = [replace(usual, arguments=call, needs_limits=needs_limits) for call in calls]
        estimates = [of_rank[value.name] for each in questions for of_rank in op_estimates(stage.op, each)]
        return (
            estimates
            if reference is None
            else _with_drift(estimates, value, reference, stage.op.allowance_for(value.name, usual.allowances))
        )

    def _with_exact_stages(self, stages: Sequence[Stage], known: Values) -> Values:
        """Add the values that follow from the known ones with no freedom in their rounding."""
        known = dict(known)
        for stage in stages:
            if not all(_is_exact(source, known) for source in stage.sources):
                continue
            sources = {source: convert(known[source], source.dtype) for source in stage.sources}
            if stage.op is None:
                known.setdefault(stage.outputs[0], rearranged(stage, sources[stage.sources[0]], self._sizes))
            elif all(_must_be_exact(value, stage.op) for value in stage.outputs):
                outputs = stacked_outputs(
                    stage, [run_reference(stage.op, call) for call in stage_calls(stage, sources)]
                )
                known = {value: convert(array, value.dtype) for value, array in outputs.items()} | known
        return known

    def _exactly(self, name: str, array: Array, rank: int) -> Estimate:
        """Estimate a value that no op works on. A float has a limit, as a fused kernel may skip a cast's rounding."""
        limit = calibration.rounding_limit(array.astype(FLOAT64), array.dtype) if is_float(array.dtype) else None
        owner = Owner(self._graph.name, name, {}, array.shape, array.dtype)
        return Estimate(owner, None, array.shape, array.dtype, value=array, limit=limit)

    def _rearranged(self, estimate: Estimate, stage: Stage) -> Estimate:
        assert estimate.value is not None
        if stage.kind == "cast":
            return _cast(estimate, stage.outputs[0])

        def reshaped(array: Array | None) -> Array | None:
            return None if array is None else rearranged(stage, array[None], self._sizes)[0, ...]

        value, span = rearranged(stage, estimate.value[None], self._sizes)[0, ...], estimate.span
        return replace(
            estimate,
            shape=value.shape,
            value=value,
            limit=reshaped(estimate.limit),
            span=span and Span(span.low.reshape(value.shape), span.high.reshape(value.shape)),
            drift=estimate.drift if isinstance(estimate.comparison, TopK) else reshaped(estimate.drift),
            unspecified=reshaped(estimate.unspecified),
        )

    def _as_output(self, name: str, estimate: Estimate, rank: int) -> Estimate:
        """Apply what the graph or the implementation says about an output. That overrides what its stage says."""
        graph, question = self._graph, self._question
        arguments = graph.arguments_of_rank(question.arguments, rank)
        comparison = question.tolerances.get(name) or graph.compare.get(name)
        # A stage that rounds to integers is judged as Quantized already.
        if comparison is not None and not isinstance(comparison, Quantized):
            owner = Owner(graph.name, name, arguments, estimate.shape, estimate.dtype)
            estimate = replace(estimate, owner=owner, comparison=comparison, limit=None, span=None, drift=None)
        if (mask := unspecified_elements(graph, name, arguments, estimate.shape)) is not None:
            estimate = replace(
                estimate, unspecified=mask if estimate.unspecified is None else mask | estimate.unspecified
            )
        if name not in question.given:
            return estimate
        given = question.given[name][rank, ...] if graph.has_ranks else question.given[name]
        return centred_on(estimate, given, is_truth=False)


def _with_drift(
    estimates: list[Estimate], value: Value, reference: GraphReference, allowance: Allowance
) -> list[Estimate]:
    """Return the estimates with the errors of earlier stages added, for a stage whose inputs were not observed."""
    stage, comparison = value.stage, estimates[0].comparison
    assert stage is not None and stage.op is not None
    op, precision = stage.op, _working_precision(value, stage)
    if isinstance(comparison, TopK):
        top_k = comparison

        def scores(values: Values) -> Array:
            calls = stage_calls(stage, values)
            of_ranks = (
                [op.arguments_of_rank(calls[0], rank) for rank in range(len(estimates))] if op.has_ranks else calls
            )
            return np.stack([scores_of(top_k, arguments) for arguments in of_ranks])

        drifts = np.nan_to_num(reference.limit(scores, precision, allowance), nan=0.0)
        return [replace(estimate, drift=drift) for estimate, drift in zip(estimates, drifts, strict=True)]
    truth = reference.values[value]
    if not (is_float(value.dtype) or is_quantized(comparison, stage.arguments)):
        span = reference.span(value, precision)
        return [
            replace(estimate, value=truth[rank, ...], span=span and Span(span.low[rank, ...], span.high[rank, ...]))
            for rank, estimate in enumerate(estimates)
        ]
    limits = reference.limit(lambda values: values[value], precision, allowance)
    # Inputs that may be off give a result that may be off, even from an exact op.
    comparison = None if isinstance(comparison, Exact) else comparison
    return [
        replace(
            estimate, comparison=comparison, value=truth[rank, ...], limit=limits[rank, ...], drift=limits[rank, ...]
        )
        for rank, estimate in enumerate(estimates)
    ]


def _working_precision(value: Value, stage: Stage) -> np.dtype[np.generic]:
    if is_float(value.dtype):
        return value.dtype
    return calibration.coarsest(precision_of(source) for source in stage.sources if is_float(source.dtype))


def _cast(estimate: Estimate, result: Value) -> Estimate:
    assert estimate.value is not None
    dtype, limit = result.dtype, estimate.limit
    cast = replace(estimate, dtype=dtype)
    if estimate.rounded_to is not None and dtype.kind != "b":
        return cast
    if limit is None or dtype.kind == "b":
        exact = convert(convert(estimate.value, estimate.dtype), dtype)
        return replace(cast, value=exact, limit=None, rounded_to=None)
    if not is_float(dtype):
        return replace(cast, rounded_to=dtype)
    so_far = estimate.dtype if estimate.narrowest is None else estimate.narrowest
    if (narrowest := calibration.coarsest([so_far, dtype])) != so_far:
        limit = limit + calibration.rounding_limit(estimate.value.astype(FLOAT64), dtype)
    return replace(cast, value=estimate.value.astype(FLOAT64), limit=limit, narrowest=narrowest)


def _is_exact(value: Value, known: Values) -> bool:
    """Return whether a value is known, and its dtype holds it with no rounding.

    A fused kernel may keep more bits than the graph asks for, and its value is then not one of this dtype.
    """
    if value not in known:
        return False
    array = known[value]
    return array.dtype == value.dtype or np.array_equal(convert(array, value.dtype).astype(array.dtype), array)


def _must_be_exact(value: Value, op: Op) -> bool:
    comparison = op.compare.get(value.name)
    return isinstance(comparison, Exact) or (comparison is None and not is_float(value.dtype) and not op.takes_floats)


def _before_widening(value: Value) -> Value:
    """The value that a chain of widening casts started from."""
    while value.stage is not None and value.stage.kind == "cast":
        source = value.stage.sources[0]
        if not (is_float(source.dtype) and is_float(value.dtype) and source.dtype.itemsize < value.dtype.itemsize):
            break
        value = source
    return value
