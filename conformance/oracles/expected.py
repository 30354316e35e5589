"""What one set of inputs should give, and the judging of outputs against it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from conformance.comparison import calibration, elementwise, topk
from conformance.comparison.stated import stated_limit
from conformance.comparison.verdict import PASSED, Verdict
from conformance.inputs.binding import bind_sizes, without_column
from conformance.inputs.poison import poison_value
from conformance.model.argument import Role
from conformance.model.call import Arguments
from conformance.model.comparisons import Exact, Tolerance, TopK, is_quantized
from conformance.model.dtypes import FLOAT64, Array, DType, convert, is_float
from conformance.model.errors import DefinitionError
from conformance.model.op import Op
from conformance.oracles.noise import measure_noise
from conformance.worker.environment import variables
from conformance.worker.reference import Prepare, call_by_name, run_reference

_UNWRITTEN = -1.2345678901234e-123


class Expected:
    """Everything is worked out when first needed, and once for all the implementations that ask.

    `given` holds outputs from a file or another target. With `use_reference`, the op's reference supplies the rest,
    and the tolerances. For an op with ranks, every output has a leading rank axis.
    """

    def __init__(
        self,
        op: Op,
        arguments: Arguments,
        environment: Mapping[str, str | None],
        longest: int,
        given: Mapping[str, Array] | None = None,
        use_reference: bool = True,
    ) -> None:
        self.op, self.arguments = op, arguments
        self._environment, self._longest = environment, longest
        self._given, self._use_reference = given or {}, use_reference
        self._scores: dict[tuple[str, int], tuple[Array, Array]] = {}
        self._values: dict[str, Array] = {}

    def knows(self, name: str) -> bool:
        return self._use_reference or name in self._given

    def dtype(self, name: str) -> DType:
        return self.op.output_dtype(self.op.named[name], self.arguments)

    def value(self, name: str) -> Array:
        """In the output's own dtype."""
        if name not in self._values:
            self._values[name] = convert(self._precise(name), self.dtype(name))
        return self._values[name]

    def judge(self, name: str, actual: Array, rank: int = 0, tolerance: Tolerance | None = None) -> Verdict:
        """`tolerance` is the implementation's own, which replaces the op's."""
        rule = tolerance or self.op.compare.get(name)
        if isinstance(rule, TopK):
            return self._judge_top_k(name, actual, rank, rule)
        expected = self._of_rank(self.value(name), rank)
        if not (form := elementwise.compare_form(actual, expected.shape, expected.dtype)).passed:
            return form
        if callable(rule):
            problem = call_by_name(rule, {**self._arguments_of(rank), "actual": actual, "expected": expected})
            if problem is not None and not isinstance(problem, str):
                raise DefinitionError(f"the comparison of {name} must return None or a message, not {problem!r}")
            return PASSED if problem is None else Verdict(problem=problem)
        unspecified = self._unspecified(name, expected.shape, rank)
        if isinstance(rule, Tolerance):
            limit = stated_limit(expected, expected.dtype, rule)
            return elementwise.compare_within(actual, expected, limit, unspecified)
        if is_quantized(rule, self.arguments):
            return self._judge_quantized(name, actual, rank, unspecified)
        if isinstance(rule, Exact) or not is_float(expected.dtype):
            return elementwise.compare_exactly(actual, expected, unspecified)
        centre, limit = self._of_rank(self._precise(name), rank), self._of_rank(self.limit(name), rank)
        return elementwise.compare_within(actual, centre, limit, unspecified)

    def limit(self, name: str) -> Array:
        if self._use_reference:
            return self._limits[name]
        expected, precision = self._given[name], self._precision(name)
        allowance = calibration.sum_allowance(precision, self._longest)
        return stated_limit(expected, precision, None) * allowance

    def _judge_quantized(self, name: str, actual: Array, rank: int, unspecified: Array | None) -> Verdict:
        if self.op.reference is None:
            # Two correct kernels can fall on either side of a rounding boundary.
            return elementwise.compare_within(actual, self._of_rank(self._given[name], rank), np.ones(()), unspecified)
        unrounded, limit = self._of_rank(self._truth[name], rank), self._of_rank(self._limits[name], rank)
        if name in self._given:
            unrounded, limit = self._of_rank(self._given[name], rank).astype(FLOAT64), 2 * limit + 0.5
        return elementwise.compare_rounded(actual, unrounded, limit, unspecified)

    def _judge_top_k(self, name: str, actual: Array, rank: int, rule: TopK) -> Verdict:
        template = self._of_rank(self.arguments[name] if name in self.arguments else self.value(name), rank)
        if not (form := elementwise.compare_form(actual, template.shape, template.dtype)).passed or not actual.size:
            return form
        if (name, rank) not in self._scores:
            wide = {key: _widened(value) for key, value in self._arguments_of(rank).items()}
            found = call_by_name(rule.scores, wide)
            scores, magnitudes = found if isinstance(found, tuple) else (found, None)
            rows = actual.size // actual.shape[-1]
            scores = np.asarray(scores, FLOAT64)
            if not scores.ndim or scores.size != rows * scores.shape[-1]:
                raise DefinitionError(f"the scores of {name} have shape {scores.shape}, and need {rows} rows")
            self._scores[name, rank] = scores.reshape(rows, -1), topk.slack_of(scores, magnitudes).reshape(rows, -1)
        return topk.compare_top_k(name, actual, *self._scores[name, rank], rule.padding)

    def _precise(self, name: str) -> Array:
        if name in self._given:
            return without_column(self.op, self.op.named[name], self._given[name])
        return self._native[name] if isinstance(self.op.compare.get(name), Exact) else self._truth[name]

    def _unspecified(self, name: str, shape: tuple[int, ...], rank: int) -> Array | None:
        if name not in self.op.unspecified:
            return None
        mask = np.asarray(call_by_name(self.op.unspecified[name], self._arguments_of(rank)), bool)
        try:
            return np.broadcast_to(mask, shape)
        except ValueError:
            raise DefinitionError(f"the unspecified elements of {name} have shape {mask.shape}, not {shape}") from None

    def _of_rank(self, array: Array, rank: int) -> Array:
        return array[rank, ...] if self.op.has_ranks else array

    def _arguments_of(self, rank: int) -> Arguments:
        return arguments_of_rank(self.op, self.arguments, rank)

    def _run(self, prepare: Prepare | None) -> dict[str, Array]:
        with variables(self._environment):
            return run_reference(self.op, self.arguments, prepare)

    @cached_property
    def _native(self) -> dict[str, Array]:
        return self._run(None)

    @cached_property
    def _truth(self) -> dict[str, Array]:
        outs = [tensor.name for tensor in self.op.tensors if tensor.role is Role.OUT]
        truth = self._run(lambda name, array: np.full(array.shape, _UNWRITTEN) if name in outs else _widened(array))
        self._require_as_declared(truth, outs)
        return truth

    def _require_as_declared(self, truth: Mapping[str, Array], outs: Sequence[str]) -> None:
        """A reference that breaks its own declaration would get a correct kernel blamed."""
        heading = f"the reference of {self.op.name}"
        for name in truth.keys() & outs - self.op.unspecified.keys():
            # Narrow integers are left out, because they hold their poison by chance.
            marker = _UNWRITTEN if is_float(truth[name].dtype) else poison_value(truth[name].dtype, 0)
            if truth[name].itemsize >= 4 and (truth[name] == marker).any():
                remedy = "declare it InOut, or say which elements are unspecified"
                raise DefinitionError(f"{heading} leaves part of {name} unwritten: {remedy}")
        sizes = bind_sizes(self.op, self.arguments) if self.op.returns else {}
        for output in self.op.returns:
            shape, declared = truth[output.name].shape[self.op.has_ranks :], output.shape_for(sizes)
            if declared not in (None, shape):
                axes = ", ".join(output.shape or ())
                raise DefinitionError(
                    f"{heading} returns {output.name} with shape {list(shape)}, and declares [{axes}]"
                )

    @cached_property
    def _input_floats(self) -> list[DType]:
        arrays = (self.arguments[tensor.name] for tensor in self.op.tensors if tensor.role is not Role.OUT)
        return [array.dtype for array in arrays if array is not None and is_float(array.dtype)]

    def _precision(self, name: str) -> DType:
        """A kernel may round its partial results to the coarsest float in the call, though not to a float8 input's."""
        inputs = [dtype for dtype in self._input_floats if dtype.itemsize > 1]
        return calibration.coarsest([*inputs, *filter(is_float, [self.dtype(name)])])

    @cached_property
    def _limits(self) -> dict[str, Array]:
        floats = [name for name, array in self._truth.items() if is_float(array.dtype) or is_float(self.dtype(name))]
        precisions = {name: self._precision(name) for name in floats}
        coarsest = calibration.coarsest(self._input_floats) if self._input_floats else None
        return {
            name: noise.limit(self.dtype(name) if is_float(self.dtype(name)) else precisions[name], self._longest)
            for name, noise in measure_noise(self._run, self._truth, precisions, coarsest).items()
        }


def arguments_of_rank(op: Op, arguments: Arguments, rank: int) -> Arguments:
    if not op.has_ranks:
        return arguments
    stacked = [tensor.name for tensor in op.tensors if tensor.per_rank and arguments[tensor.name] is not None]
    return {**arguments, **{name: arguments[name][rank, ...] for name in stacked}}


def _widened(value: Any) -> Any:
    return calibration.widen(value, FLOAT64) if isinstance(value, np.ndarray) and is_float(value.dtype) else value
