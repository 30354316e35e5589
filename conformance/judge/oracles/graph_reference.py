"""Running some stages of a graph by their references, in float64 and with no rounding between them."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from conformance.cases.stream import Stream
from conformance.judge.comparison import calibration
from conformance.judge.oracles.limits import Wanted, calibrated_limits
from conformance.judge.oracles.noise import Perturb, unperturbed
from conformance.judge.oracles.op_estimates import op_estimates
from conformance.judge.oracles.probes import Probed
from conformance.judge.oracles.question import Question
from conformance.judge.oracles.unstable import Span, unstable_spans
from conformance.spec.call import Arguments, Outputs
from conformance.spec.comparisons import Allowance, is_quantized
from conformance.spec.dtypes import FLOAT64, Array, DType, convert, is_float
from conformance.spec.graph import Stage, Value
from conformance.workers.execution.graph_values import Values, rearranged, stacked_outputs, stage_calls
from conformance.workers.serving.reference import run_reference

_RUNS_WITH_OTHER_ROUNDING = 4


class GraphReference:
    """Runs the `stages` that lead from the `known` values to a last stage, which is an op."""

    def __init__(self, stages: Sequence[Stage], known: Values, sizes: Mapping[str, int], question: Question) -> None:
        self._stages, self._known, self._sizes = stages, known, sizes
        self._question = question
        self._last = stages[-1]
        self._quantized = [value for stage in stages[:-1] for value in stage.outputs if _is_quantized(value)]
        self.values = self._evaluate(unperturbed, {})

    def limit(self, measured: Callable[[Values], Array], precision: DType, allowance: Allowance) -> Array:
        """How far rounding in all these stages can move something that is `measured` on their values."""

        def run(perturb: Perturb) -> Outputs:
            return {"result": measured(self._evaluate(perturb, {}))}

        if not self._question.needs_limits:
            return np.zeros(measured(self.values).shape)
        received = [precision_of(source) for stage in self._stages if stage.op for source in _floats(stage)]
        coarsest = calibration.coarsest(received) if received else None
        probed = Probed(
            run,
            truth={"result": measured(self.values)},
            inputs=self._float_inputs(),
            further_runs=[{"result": measured(self._evaluate(unperturbed, shifts))} for shifts in self._shifts()],
        )
        wanted = {"result": Wanted(precision, precision, allowance)}
        return calibrated_limits(probed, wanted, coarsest, self._question)["result"] + allowance.floor

    def span(self, value: Value, precision: DType) -> Span | None:
        """For an integer result, the values that rounding in these stages can give it."""

        def run(perturb: Perturb) -> Outputs:
            return {"result": self._evaluate(perturb, {})[value]}

        if not (self._question.needs_limits and (inputs := self._float_inputs())):
            return None
        probed = Probed(run, {"result": self.values[value]}, inputs)
        return unstable_spans(probed, {"result": value.dtype}, precision, self._question.sum_length).get("result")

    def _float_inputs(self) -> dict[str, Array]:
        """What the stages read that no stage among them has computed, by the names that `_run_stage` gives it."""
        inputs = {}
        for stage in self._stages:
            for name, source in stage.arguments.items() if stage.op else ():
                is_float_value = isinstance(source, Value) and is_float(source.dtype)
                if is_float_value and (source in self._known or rearrangements_before(source)[0] in self._known):
                    inputs[f"{stage.order}.{name}"] = self.values[source]
        return inputs

    def declared_calls(self, stage: Stage) -> list[Arguments]:
        """A stage's arguments, in the dtypes that a kernel gets them in."""
        return stage_calls(stage, {source: convert(self.values[source], source.dtype) for source in stage.sources})

    def _evaluate(self, perturb: Perturb, shifts: Values) -> Values:
        values = dict(self._known)
        for stage in self._stages:
            source, result = stage.sources[0], stage.outputs[0]
            if stage.op is not None:
                values |= self._run_stage(stage, values, perturb, shifts)
            elif stage.kind == "cast" and is_float(result.dtype) and values[source].dtype == FLOAT64 != source.dtype:
                values[result] = values[source]
            else:
                values[result] = rearranged(stage, values[source], self._sizes)
        return values

    def _run_stage(self, stage: Stage, values: Values, perturb: Perturb, shifts: Values) -> Values:
        op = stage.op
        assert op is not None

        def prepare(name: str, array: Array) -> Array:
            if not isinstance(source := stage.arguments[name], Value):
                return calibration.widen(array, FLOAT64)
            return perturb(f"{stage.order}.{name}", array, precision_of(source))

        outputs = stacked_outputs(stage, [run_reference(op, call, prepare) for call in stage_calls(stage, values)])
        for value, array in outputs.items():
            if is_float(value.dtype):
                outputs[value] = array.astype(FLOAT64)
            elif stage is not self._last:
                outputs[value] = convert(array + shifts[value] if value in shifts else array, value.dtype)
        return outputs

    def _shifts(self) -> Iterator[Values]:
        """Yield, for each further run, what to add to the quantized values before they are rounded.

        A quantized element near a boundary may round either way. Each pair of runs tries both.
        """
        limits = {value: self._own_limit(value) for value in self._quantized}
        for run in range(_RUNS_WITH_OTHER_ROUNDING // 2 if limits else 0):
            shifts = {}
            for value, limit in limits.items():
                is_upward = Stream("signs", run).words(limit.size, np.uint8).reshape(limit.shape) % 2 == 1
                shifts[value] = np.where(is_upward, limit, -limit)
            yield shifts
            yield {value: -shift for value, shift in shifts.items()}

    def _own_limit(self, value: Value) -> Array:
        stage = value.stage
        assert stage is not None and stage.op is not None
        ranks = len(self.values[value])
        questions = [
            Question(call, sum_length=self._question.sum_length, ranks=ranks) for call in self.declared_calls(stage)
        ]
        estimates = [of_rank[value.name] for question in questions for of_rank in op_estimates(stage.op, question)]
        return np.stack([np.asarray(estimate.limit) for estimate in estimates])


def _floats(stage: Stage) -> list[Value]:
    return [source for source in stage.sources if is_float(source.dtype)]


def _is_quantized(value: Value) -> bool:
    stage = value.stage
    return bool(stage and stage.op and is_quantized(stage.op.compare.get(value.name), stage.arguments))


def rearrangements_before(value: Value) -> tuple[Value, list[Stage]]:
    """The value that an op or the caller gave, and the casts and reshapes that lead from it to this one."""
    stages: list[Stage] = []
    while value.stage is not None and value.stage.op is None:
        stages.insert(0, value.stage)
        value = value.stage.sources[0]
    return value, stages


def precision_of(value: Value) -> DType:
    """The coarsest float that a value passed through since an op, or the caller, gave it."""
    start, stages = rearrangements_before(value)
    return calibration.coarsest(filter(is_float, [start.dtype, *(stage.outputs[0].dtype for stage in stages)]))
