"""What an op's reference gives on one set of inputs, and how far a correct kernel may be from that."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from conformance.cases.binding import bind_sizes, without_column
from conformance.cases.poison import poison_value
from conformance.cases.stream import Stream
from conformance.judge.comparison import calibration
from conformance.judge.oracles.effort import Effort
from conformance.judge.oracles.limits import Wanted, calibrated_limits
from conformance.judge.oracles.narrowing import narrowed
from conformance.judge.oracles.noise import Perturb
from conformance.judge.oracles.probes import Probed, copied_elements, marks, possible_copies
from conformance.judge.oracles.question import Question
from conformance.judge.oracles.unstable import Span, unstable_spans
from conformance.spec.argument import Role
from conformance.spec.call import Arguments, Fill, Outputs
from conformance.spec.comparisons import is_quantized
from conformance.spec.dtypes import BFLOAT16, FLOAT32, FLOAT64, Array, DType, convert, float_format, is_float
from conformance.spec.errors import DefinitionError
from conformance.spec.op import Op
from conformance.workers.serving.reference import Prepare, run_reference
from conformance.workers.serving.tracing import tracing_the_reference

_UNWRITTEN = -1.2345678901234e-123
_RESAMPLED_RUNS, _NEW_ROUNDING = 3, 2.0**-16


class ReferenceRuns:
    """The runs of a reference on one set of inputs. Each kind of run is made when an output first needs it."""

    def __init__(self, op: Op, question: Question) -> None:
        self._op, self._question, self._arguments = op, question, question.arguments
        self._with_lowest: list[str] = []  # the outputs that hold an end of the range of whatever dtype they have
        self._outputs = {output.name for output in op.outputs}

    def dtype(self, name: str) -> DType:
        return self._op.output_dtype(self._op.named[name], self._arguments)

    def precision(self, dtype: DType) -> DType:
        """Return the coarsest float that a kernel may work in for an output of `dtype`.

        A kernel may round its partial results to the coarsest float in the call, though not to a float8 input's.
        """
        inputs = [array.dtype for array in self._float_inputs.values() if array.itemsize > 1]
        return calibration.coarsest([*inputs, dtype] if is_float(dtype) else inputs)

    def _run(self, prepare: Prepare, op: Op | None = None) -> dict[str, Array]:
        """Run the reference, with zeros in the elements that it does not define. Those would pass for noise."""
        outputs = run_reference(op or self._op, self._arguments, prepare)
        for name in self._with_lowest:
            outputs |= {name: _with_ends_of(self.dtype(name), outputs[name])} if name in outputs else {}
        for name, mask in self._question.unsteady.items():
            if name in outputs and outputs[name].shape == mask.shape:
                outputs[name] = np.where(mask, np.zeros((), outputs[name].dtype), outputs[name])
        return outputs

    @cached_property
    def native(self) -> dict[str, Array]:
        with tracing_the_reference():
            return run_reference(self._op, self._arguments)

    @cached_property
    def truth(self) -> dict[str, Array]:
        outs = [tensor.name for tensor in self._op.tensors if tensor.role is Role.OUT]

        def widened(name: str, array: Array) -> Array:
            return np.full(array.shape, _UNWRITTEN) if name in outs else calibration.widen(array, FLOAT64)

        with tracing_the_reference():
            truth = self._run(widened)
        truth = {name: array for name, array in truth.items() if name in self._outputs}
        self._with_lowest = [name for name, x in truth.items() if is_float(self.dtype(name)) and _is_at_an_end(x).any()]
        truth |= {name: _with_ends_of(self.dtype(name), truth[name]) for name in self._with_lowest}
        # A reference that breaks its own declaration would get a correct kernel blamed.
        _require_written(self._op, truth, outs)
        require_declared_shapes(self._op, self._arguments, truth, f"the reference of {self._op.name} returns")
        return truth

    @cached_property
    def limits(self) -> dict[str, Array]:
        """The calibrated limit of each float output, and of each quantized one."""
        if not self._question.needs_limits:
            return {name: np.zeros(array.shape) for name, array in self.truth.items()}
        wanted, floats = {}, {}
        for name in self.truth:
            dtype, allowance = self.dtype(name), self._op.allowance_for(name, self._question.allowances)
            if name in self._op.followers:
                continue
            if is_float(dtype):
                floats[name] = dtype
                wanted[name] = Wanted(dtype, self.precision(dtype), allowance)
            elif is_quantized(self._op.compare.get(name), self._arguments):
                wanted[name] = Wanted(self.precision(dtype), self.precision(dtype), allowance)
        find_copies = possible_copies if self._question.effort is Effort.ONE_RUN else copied_elements
        copies = find_copies(self._probed, floats)
        computed = {name: each for name, each in wanted.items() if name not in copies or not copies[name].all()}
        limits = calibrated_limits(self._probed, computed, self._coarsest, self._question) if computed else {}
        limits |= {name: np.where(is_copy, 0.0, limits.get(name, 0.0)) for name, is_copy in copies.items()}
        return {name: np.asarray(limit + wanted[name].allowance.floor) for name, limit in limits.items()}

    def _narrowed(self) -> Iterator[tuple[str, Array]]:
        for op, dtype in narrowed(self._op):
            with suppress(DefinitionError):  # some code takes only plain arrays
                yield from self._run(lambda _, array, dtype=dtype: convert(array, dtype).copy(), op).items()  # type: ignore[misc]
                if dtype == FLOAT32 and any(calibration.has_short_rows(each.shape) for each in self.truth.values()):
                    yield from (each for run in range(_RESAMPLED_RUNS) for each in self._rounded_anew(op, run))

    def _rounded_anew(self, narrowed_op: Op, run: int) -> Iterator[tuple[str, Array]]:
        """Yield the truth with the rounding errors that float32 makes on slightly other inputs.

        In one run, an element may round well by chance, and a short row has no others to show its noise.
        """

        def moved(name: str, array: Array) -> Array:
            shares = Stream("rounded anew", run, name).signed_fractions(array.shape)
            return convert(np.asarray(calibration.widen(array, FLOAT64) * (1 + _NEW_ROUNDING * shares)), FLOAT32)

        narrow = self._run(moved, narrowed_op)
        wide = self._run(lambda name, array: convert(moved(name, array), FLOAT64))
        for name, truth in self.truth.items():
            if is_float(truth.dtype) and all(
                name in each and each[name].shape == truth.shape for each in (narrow, wide)
            ):
                with np.errstate(invalid="ignore"):
                    rounded = np.asarray(truth + (narrow[name].astype(FLOAT64) - wide[name]))
                yield name, rounded

    @cached_property
    def spans(self) -> dict[str, Span]:
        """The values allowed in each integer or boolean output that the rounding of floats can change."""
        dtypes = {name: self.dtype(name) for name in self.truth if name not in self._op.compare}
        dtypes = {name: dtype for name, dtype in dtypes.items() if not is_float(dtype)}
        if not self._question.needs_limits or self._question.effort is Effort.ONE_RUN:
            return {}
        if not (dtypes and self._coarsest is not None and self._computes_with_floats()):
            return {}
        return unstable_spans(self._probed, dtypes, self._coarsest, self._question.sum_length)

    def _computes_with_floats(self) -> bool:
        """Return whether the reference may do arithmetic on its floats, and not only compare or copy them.

        NumPy reports arithmetic on a signalling NaN, but no comparison or copy. A framework reports nothing.
        """
        if len(self._float_inputs) > 1 or self._op.reference_target is not None:
            return True
        reported: list[str] = []
        try:
            run_reference(self._op, self._arguments, lambda _, array: marks(array, 1), on_invalid=reported.append)
        except DefinitionError:
            return True
        return bool(reported)

    @cached_property
    def _float_inputs(self) -> dict[str, Array]:
        read = {tensor.name: self._arguments[tensor.name] for tensor in self._op.tensors if tensor.role is not Role.OUT}
        return {name: array for name, array in read.items() if array is not None and is_float(array.dtype)}

    @cached_property
    def _coarsest(self) -> DType | None:
        return calibration.coarsest(each.dtype for each in self._float_inputs.values()) if self._float_inputs else None

    @property
    def _probed(self) -> Probed:
        """The reference, ready for probes.

        It refers back to us, so a cached one would keep every array until a collection.
        """

        def run(perturb: Perturb) -> Outputs:
            return self._run(lambda name, array: perturb(name, array, precision_of(array)))

        def precision_of(array: Array) -> DType:
            return BFLOAT16 if is_float32 and array.itemsize == 1 else array.dtype

        # A limit in float32 has sixteen times the units, so nudges by the ulp of float8 would let anything pass.
        is_float32 = all(self.precision(self.dtype(name)).itemsize >= 4 for name in self.truth)
        return Probed(run, self.truth, self._float_inputs, narrowed_runs=self._narrowed, native=lambda: self.native)


def _is_at_an_end(array: Array) -> Array:
    return (
        np.asarray(np.abs(array) == float_format(array.dtype).largest) if is_float(array.dtype) else np.zeros(0, bool)
    )


def _with_ends_of(dtype: DType, array: Array) -> Array:
    """Return the array with the largest and lowest numbers of its own dtype replaced by those of `dtype`.

    A mask may be the lowest number of whichever dtype the reference gets.
    """
    if not is_float(array.dtype) or array.itemsize <= dtype.itemsize:
        return array
    return np.where(_is_at_an_end(array), np.sign(array) * float_format(dtype).largest, array)


def _require_written(op: Op, truth: Mapping[str, Array], outs: Sequence[str]) -> None:
    for name in truth.keys() & outs - op.unspecified.keys():
        # Narrow integers are left out, because they hold their poison by chance.
        marker = _UNWRITTEN if is_float(truth[name].dtype) else poison_value(truth[name].dtype, Fill.POISON)
        if truth[name].itemsize >= 4 and (truth[name] == marker).any():
            remedy = "declare it InOut, or say which elements are unspecified"
            raise DefinitionError(f"the reference of {op.name} leaves part of {name} unwritten: {remedy}")


def require_declared_shapes(op: Op, arguments: Arguments, outputs: Outputs, heading: str) -> None:
    shaped = [output for output in op.returns if output.shape is not None and output.name in outputs]
    sizes = bind_sizes(op, arguments) if shaped else {}
    for output in shaped:
        array = without_column(op, output, outputs[output.name])
        shape = array.shape[1:] if op.has_ranks else array.shape
        if output.shape_for(sizes) not in (None, shape):
            axes = ", ".join(output.shape or ())
            raise DefinitionError(f"{heading} {output.name} with shape {list(shape)}, and declares [{axes}]")
