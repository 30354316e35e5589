"""What a graph should give, with tolerances that follow the rounding between its stages."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from conformance.comparison import calibration, elementwise
from conformance.comparison.verdict import Verdict
from conformance.inputs.binding import bind_sizes, fill_outs
from conformance.inputs.stream import Stream
from conformance.model.call import Arguments
from conformance.model.comparisons import Tolerance, is_quantized
from conformance.model.dtypes import FLOAT64, Array, DType, convert, float_format, is_float
from conformance.model.errors import DefinitionError, UsageError
from conformance.model.graph import Stage, Trace, Value, stages_behind, trace
from conformance.model.op import Op
from conformance.model.sizes import evaluate
from conformance.oracles.expected import Expected
from conformance.worker.reference import run_reference

#: Every value of a graph has a leading rank axis.
Values = dict[Value, Array]


def input_values(graph: Op, traced: Trace, arguments: Arguments, ranks: int) -> Values:
    return {
        value: array if graph.named[name].per_rank else np.broadcast_to(array, (ranks, *array.shape))
        for name, value in traced.inputs.items()
        for array in [arguments[name]]
    }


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


def stacked_outputs(stage: Stage, outputs: list[Mapping[str, Array]]) -> Values:
    """The inverse of `stage_calls`."""
    assert stage.op is not None
    combine: Callable[[list[Array]], Array] = (lambda arrays: arrays[0]) if stage.op.has_ranks else np.stack
    return {value: combine([each[value.name] for each in outputs]) for value in stage.outputs}


class GraphExpected(Expected):
    """Each output is judged from the nearest values that were observed before it, so blame lands on its own stages."""

    def __init__(
        self, graph: Op, arguments: Arguments, ranks: int, longest: int, given: Mapping[str, Array] | None = None
    ) -> None:
        super().__init__(graph, arguments, {}, longest, given)
        self.traced = trace(graph, arguments)
        self._inputs = input_values(graph, self.traced, arguments, ranks)
        self._sizes = bind_sizes(graph, arguments)
        self._observed: Values = {}
        self._latest: dict[str, tuple[list[Array], Array, Array]] = {}
        self._stage_limits: dict[Value, Array] = {}

    def observe(self, outputs: Mapping[str, Array]) -> None:
        """Take the outputs of one call, stacked by rank, before judging any of them."""
        # Given outputs were computed from the inputs alone, and are compared end to end.
        self._observed = {self.traced.outputs[name]: array for name, array in outputs.items() if not self._given}

    def suspects(self, name: str) -> list[str]:
        """The op stages between the earlier outputs and this one."""
        stages = stages_behind(self.traced.outputs[name], self._known_before(name))
        return [self.traced.stages[stage] for stage in stages if stage.op]

    def upstream(self, name: str) -> list[str]:
        """The earlier outputs that this one is computed from."""
        behind = stages_behind(self.traced.outputs[name], {})
        earlier = list(self.traced.outputs)[: list(self.traced.outputs).index(name)]
        return [other for other in earlier if _origin(self.traced.outputs[other]).stage in behind]

    def judge(self, name: str, actual: Array, rank: int = 0, tolerance: Tolerance | None = None) -> Verdict:
        if tolerance or name in self.op.compare or not is_float(actual.dtype):
            return super().judge(name, actual, rank, tolerance)
        truth, limit = (array[rank, ...] for array in self._calibrated(name))
        if name in self._given:
            # Each side may be off by the limit.
            truth, limit = self._of_rank(self._given[name], rank).astype(FLOAT64), 2 * limit
        if not (form := elementwise.compare_form(actual, truth.shape, self.dtype(name))).passed:
            return form
        # A value that overflows the graph's working precision is outside its contract.
        free = np.abs(truth) + limit > float_format(_precision(self.traced.outputs[name])).largest
        unspecified = self._unspecified(name, truth.shape, rank)
        return elementwise.compare_within(actual, truth, limit, free if unspecified is None else free | unspecified)

    def _precise(self, name: str) -> Array:
        if name in self._given:
            return self._given[name]
        stacked = self._evaluate(self.traced.outputs[name], {}, None)
        return stacked if self.op.has_ranks else stacked[0, ...]

    def _known_before(self, name: str) -> Values:
        outputs = [self.traced.outputs[other] for other in self.upstream(name)]
        return {_origin(value): self._observed[value] for value in outputs if value in self._observed}

    def _calibrated(self, name: str) -> tuple[Array, Array]:
        value, known = self.traced.outputs[name], self._known_before(name)
        basis = list(known.values())
        latest = self._latest.get(name)
        if (
            latest is None
            or len(latest[0]) != len(basis)
            or any(a is not b for a, b in zip(latest[0], basis, strict=True))
        ):
            truth = self._evaluate(value, known, None).astype(FLOAT64)
            precision = _precision(value)
            noise = calibration.Noise(truth, precision)
            for run in range(calibration.nudged_runs([truth.shape])):
                noise.add(self._evaluate(value, known, run))
            limit = noise.limit(precision, self._longest)
            latest = self._latest[name] = (basis, truth, limit)
        return latest[1], latest[2]

    def _evaluate(self, wanted: Value, known: Values, run: int | None) -> Array:
        """In float64, with no rounding after an op. A numbered `run` nudges every float that an op receives."""
        values = {**self._inputs, **known}
        stream = Stream("nudge", run)
        for stage in stages_behind(wanted, known):
            source, result = stage.sources[0], stage.outputs[0]
            if stage.op is not None:
                values |= self._run_stage(stage, values, run, stream)
            elif stage.kind == "cast" and is_float(result.dtype) and values[source].dtype == FLOAT64 != source.dtype:
                values[result] = values[source]
            else:
                values[result] = rearranged(stage, values[source], self._sizes)
        return values[wanted]

    def _run_stage(self, stage: Stage, values: Values, run: int | None, stream: Stream) -> Values:
        op = stage.op
        assert op is not None

        def prepare(name: str, array: Array) -> Array:
            if run is None or not isinstance(source := stage.arguments[name], Value):
                return calibration.widen(array, FLOAT64)
            return next(calibration.nudges(array, FLOAT64, _precision(source), 1, stream.bytes))

        outputs = stacked_outputs(stage, [run_reference(op, call, prepare) for call in stage_calls(stage, values)])
        for value in stage.outputs:
            if is_quantized(op.compare.get(value.name), stage.arguments):
                outputs[value] = convert(outputs[value] + self._shift(stage, value, values, run), value.dtype)
        return outputs

    def _shift(self, stage: Stage, value: Value, values: Values, run: int | None) -> Any:
        """Between them, two runs round each element near a boundary both ways."""
        if run is None:
            return 0.0
        if value not in self._stage_limits:
            assert stage.op is not None
            rounded = {source: convert(values[source], source.dtype) for source in stage.sources}
            stages = [Expected(stage.op, call, {}, self._longest) for call in stage_calls(stage, rounded)]
            limits = [expected.limit(value.name) for expected in stages]
            self._stage_limits[value] = limits[0] if stage.op.has_ranks else np.stack(limits)
        limit = self._stage_limits[value]
        signs = (Stream("signs", run // 2).words(limit.size, np.uint8) & 1).reshape(limit.shape) * 2.0 - 1
        return limit * signs * (-1) ** run


def _origin(value: Value) -> Value:
    """The value that a chain of widening casts started from."""
    while value.stage is not None and value.stage.kind == "cast":
        source = value.stage.sources[0]
        if not (is_float(source.dtype) and is_float(value.dtype) and source.dtype.itemsize < value.dtype.itemsize):
            break
        value = source
    return value


def _precision(value: Value) -> DType:
    """The coarsest float that a value passed through since an op, or the caller, gave it."""
    dtypes = [value.dtype]
    while value.stage is not None and value.stage.op is None:
        value = value.stage.sources[0]
        dtypes.append(value.dtype)
    return calibration.coarsest(filter(is_float, dtypes))
