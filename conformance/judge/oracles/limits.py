"""From a reference's noise, and from what probes show about it, to a limit for each element."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import chain

import numpy as np

from conformance.cases.stream import Stream
from conformance.judge.comparison import calibration
from conformance.judge.oracles.effort import NEAR_MISS, Effort
from conformance.judge.oracles.noise import Perturb, measure_noise
from conformance.judge.oracles.probes import Probed, cancelled_inputs, long_sums, mirrored, with_zeros_rounded
from conformance.judge.oracles.question import Question
from conformance.spec.comparisons import Allowance
from conformance.spec.dtypes import FLOAT16, FLOAT32, FLOAT64, Array, DType, convert, float_format, is_float

_CLOSER_RUNS = 24
# The limit, in the largest deviation over these runs, by the size in bytes of the working precision.
_CLOSER_DEVIATIONS = {1: 1.0, 2: 2.0, 4: 16.0, 8: 16.0}
# In half-ulps, by the size in bytes of the working precision: the absolute error of a function such as `1 + tanh(x)`.
_ABSOLUTE_ERROR = {1: 0.0, 2: 1.0, 4: 8.0, 8: 8.0}
# The rounding of float32, times what dividing by the root of a small epsilon makes of it.
_MAGNIFIED_ROUNDING = 2.0**-12
_ROUNDING_OF_A_SUM = 2.0**-20
_MOST_CANCELLATION = 2.0**-10
_SMALLEST_NORMAL_FLOAT16 = 2.0**-14


@dataclass(frozen=True)
class Wanted:
    """An output that needs a limit."""

    dtype: DType  # the float that it is stored in
    precision: DType  # the coarsest float that a kernel may work in
    allowance: Allowance


def calibrated_limits(
    probed: Probed, wanted: Mapping[str, Wanted], coarsest_input: DType | None, question: Question
) -> dict[str, Array]:
    precisions = {name: each.precision for name, each in wanted.items()}
    noise = measure_noise(probed.run, probed.truth, precisions, coarsest_input, question.effort)
    for outputs in probed.further_runs:
        for name in noise:
            noise[name].add(outputs[name])
    if question.effort is Effort.ONE_RUN:
        return {name: noise[name].limit(each.dtype) for name, each in wanted.items()}
    widening, floors = _widening_for_sums(probed, wanted, question.sum_length), _floors(probed, wanted)
    limits = {
        name: np.asarray(noise[name].limit(each.dtype, widening[name]) + floors[name]) for name, each in wanted.items()
    }
    rounded_zeros = (each for outputs in with_zeros_rounded(probed) for each in outputs.items())
    for name, run in chain(probed.narrowed_runs(), rounded_zeros):
        if name in wanted and wanted[name].precision != FLOAT64:
            limits[name] = np.maximum(limits[name], _narrowed_limit(run, probed.truth[name]))
    return _closer_limits(probed, precisions, limits) if question.effort is Effort.MANY_RUNS else limits


def _narrowed_limit(run: Array, truth: Array) -> Array:
    """Return the limit that a run with each step in float32 gives, up to a bound.

    Past that bound, the reference needs its float64, and a kernel must find a stable way.
    """
    masked = calibration.masked_elements(truth)
    most = _MOST_CANCELLATION * max(_largest(truth if masked is None else truth[~masked]), 1.0)
    return np.asarray(np.minimum(calibration.float32_limit(run, truth), most))


def _widening_for_sums(probed: Probed, wanted: Mapping[str, Wanted], sum_length: int) -> dict[str, Array | float]:
    """Return, by output, the factor that widens the limits of long sums. A sum that is taken in order drifts."""
    factors = {
        name: calibration.sum_allowance(each.precision, sum_length, each.allowance.narrow_accumulator)
        for name, each in wanted.items()
    }
    if max(factors.values(), default=1.0) == 1:
        return dict(factors)
    is_narrow = any(each.allowance.narrow_accumulator and each.precision.itemsize < 4 for each in wanted.values())
    summed = long_sums(probed, fewest_terms=16 if is_narrow else 256)
    return {name: np.where(summed[name], factor, 1.0) for name, factor in factors.items()}


def _floors(probed: Probed, wanted: Mapping[str, Wanted]) -> dict[str, Array]:
    """Return, by output, the absolute error to add to the limit. Near zero, errors are not in proportion to results."""
    sizes = {name: _largest(array) for name, array in probed.inputs.items()}
    # No sum or product of the inputs is far above this. An exponential is, and its errors are not absolute.
    ceiling = float(np.prod([max(size, 1.0) for size in sizes.values()]))
    opposite, cancelled = mirrored(probed), cancelled_inputs(probed)
    floors = {}
    for name, each in wanted.items():
        truth = probed.truth[name]
        floor = np.full(truth.shape, calibration.flushed_below(each.dtype))
        masked = calibration.masked_elements(truth)
        most = ceiling if masked is None else min(ceiling, _largest(truth[~masked]))
        if each.precision != FLOAT64:
            # A row of zeros has no noise of its own, although its terms may cancel only up to rounding.
            is_zero = ~truth.any(axis=-1, keepdims=True) if truth.ndim else False
            floor += np.where(is_zero, _ROUNDING_OF_A_SUM, calibration.NEGLIGIBLE) * min(_largest(truth), most)
        if other_sides := [np.abs(outputs[name].astype(FLOAT64)) for outputs in opposite if name in outputs]:
            scale = np.minimum(np.nan_to_num(reduce(np.fmax, other_sides), nan=0.0), most)
            floor += _ABSOLUTE_ERROR[each.precision.itemsize] * calibration.half_ulp(scale, each.precision)
        for cancelled_input in cancelled.get(name, ()):
            others = [size for other, size in sizes.items() if other != cancelled_input]
            accumulator = FLOAT64 if each.precision == FLOAT64 else FLOAT32
            rounding = _MAGNIFIED_ROUNDING * calibration.relative_to_float32(accumulator)
            floor += rounding * sizes[cancelled_input] * max([1.0, *others])
        floors[name] = floor + _underflow_in_a_product(each.precision, sizes.values())
    return floors


def _underflow_in_a_product(precision: DType, sizes: Collection[float]) -> float:
    """Return the error of a factor that a kernel rounds to a subnormal, before it multiplies that by a large input.

    Attention does so with its weights in float16. The bound keeps a huge input, such as a mask, from hiding a fault.
    """
    if len(sizes) < 2 or precision != FLOAT16:
        return 0.0
    return min(float_format(FLOAT16).smallest_subnormal * max(sizes), _SMALLEST_NORMAL_FLOAT16)


def _largest(array: Array) -> float:
    """The largest finite magnitude, from a sample where the array is large."""
    flat = array.reshape(-1)
    sample = np.abs(flat[:: 1 + flat.size // (1 << 16)].astype(FLOAT64)) if is_float(array.dtype) else np.zeros(0)
    return float(sample[np.isfinite(sample)].max(initial=0.0))


def _closer_limits(probed: Probed, precisions: Mapping[str, DType], limits: Mapping[str, Array]) -> dict[str, Array]:
    """Return the limits, widened by what many more runs of the reference show.

    A few nudged runs can miss rounding that is rare, or that moves all the terms of a sum together.
    """
    largest = {name: np.zeros(probed.truth[name].shape) for name in precisions}
    for run in range(_CLOSER_RUNS):
        for name, array in probed.attempt(_perturbation(run)).items():
            if name in largest:
                np.maximum(largest[name], calibration.deviation(array, probed.truth[name]), out=largest[name])
    closer = {name: largest[name] * _CLOSER_DEVIATIONS[precision.itemsize] for name, precision in precisions.items()}
    return {name: np.asarray(np.clip(closer[name], limit, NEAR_MISS * limit)) for name, limit in limits.items()}


def _perturbation(run: int) -> Perturb:
    def perturb(name: str, array: Array, precision: DType) -> Array:
        stream, wide = Stream("closer", run, name), calibration.widen(array, FLOAT64)
        ulp = 2.0 ** -float_format(precision).mantissa_bits
        # Rounding a dot product is like moving a whole row of one factor, or a whole column. In float32, that is so
        # only where its terms are equal.
        shape, is_wide = list(array.shape), precision.itemsize >= 4
        if shape and not (is_wide and run % 3):
            shape[-2 if len(shape) > 1 and run % 3 == 2 else -1] = 1
        shares = stream.signed_fractions(tuple(shape))
        if is_wide:
            # The reference's own rounding is then a new sample in each run.
            return convert(np.asarray(wide * (1 + ulp * shares)), precision)
        return np.asarray(wide * (1 + ulp / 2 * shares))

    return perturb
