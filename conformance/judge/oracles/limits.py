"""From a reference's noise, and from what probes show about it, to a limit for each element."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from conformance.judge.comparison import calibration
from conformance.judge.oracles.closer_look import closer_limits
from conformance.judge.oracles.looks import Look
from conformance.judge.oracles.noise import measure_noise
from conformance.judge.oracles.probes import Probed, cancelled_inputs, long_sums, mirrored
from conformance.judge.oracles.question import Question
from conformance.spec.comparisons import Allowance
from conformance.spec.dtypes import FLOAT32, FLOAT64, Array, DType, is_float

# In half-ulps, by the size in bytes of the working precision: the absolute error of a function such as `1 + tanh(x)`.
_ABSOLUTE_ERROR = {1: 0.0, 2: 1.0, 4: 8.0, 8: 8.0}
# The rounding of float32, times what dividing by the root of a small epsilon makes of it.
_MAGNIFIED_ROUNDING = 2.0**-12
_MOST_CANCELLATION = 2.0**-10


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
    noise = measure_noise(probed.run, probed.truth, precisions, coarsest_input, question.look)
    for outputs in probed.further_runs:
        for name in noise:
            noise[name].add(outputs[name])
    if question.look is Look.GLANCE:
        return {name: noise[name].limit(each.dtype) for name, each in wanted.items()}
    widening, floors = _widening_for_sums(probed, wanted, question.sum_length), _floors(probed, wanted)
    limits = {
        name: np.asarray(noise[name].limit(each.dtype, widening[name]) + floors[name]) for name, each in wanted.items()
    }
    for name, run in probed.narrowed_runs():
        if name in wanted and wanted[name].precision != FLOAT64:
            limits[name] = np.maximum(limits[name], _narrowed_limit(run, probed.truth[name]))
    return closer_limits(probed, precisions, limits) if question.look is Look.CLOSER else limits


def _narrowed_limit(run: Array, truth: Array) -> Array:
    """Past a bound, the reference needs its float64, and a kernel must find a stable way."""
    masked = calibration.masked_elements(truth)
    most = _MOST_CANCELLATION * max(_largest(truth if masked is None else truth[~masked]), 1.0)
    return np.asarray(np.minimum(calibration.float32_limit(run, truth), most))


def _widening_for_sums(probed: Probed, wanted: Mapping[str, Wanted], sum_length: int) -> dict[str, Array | float]:
    """A sum that is taken in order drifts. Only the elements that are such sums are allowed to."""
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
    """Near zero, a kernel's error is not in proportion to the result."""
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
            floor += calibration.NEGLIGIBLE * min(_largest(truth), most)
        if name in opposite:
            scale = np.minimum(np.nan_to_num(np.abs(opposite[name].astype(FLOAT64)), nan=0.0), most)
            floor += _ABSOLUTE_ERROR[each.precision.itemsize] * calibration.half_ulp(scale, each.precision)
        for cancelled_input in cancelled.get(name, ()):
            others = [size for other, size in sizes.items() if other != cancelled_input]
            accumulator = FLOAT64 if each.precision == FLOAT64 else FLOAT32
            rounding = _MAGNIFIED_ROUNDING * calibration.relative_to_float32(accumulator)
            floor += rounding * sizes[cancelled_input] * max([1.0, *others])
        floors[name] = floor
    return floors


def _largest(array: Array) -> float:
    """The largest finite magnitude, from a sample where the array is large."""
    flat = array.reshape(-1)
    sample = np.abs(flat[:: 1 + flat.size // (1 << 16)].astype(FLOAT64)) if is_float(array.dtype) else np.zeros(0)
    return float(sample[np.isfinite(sample)].max(initial=0.0))
