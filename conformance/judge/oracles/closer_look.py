"""Further runs of a reference, made only where a kernel is just past its limit.

A few nudged runs can miss rounding that is rare, or that moves all the terms of a sum together.
"""

from collections.abc import Mapping

import numpy as np

from conformance.cases.stream import Stream
from conformance.judge.comparison import calibration
from conformance.judge.oracles.looks import NEAR_MISS
from conformance.judge.oracles.noise import Perturb
from conformance.judge.oracles.probes import Probed
from conformance.spec.dtypes import FLOAT64, Array, DType, convert, float_format

_RUNS = 24
# The limit, in the largest deviation over these runs, by the size in bytes of the working precision.
_DEVIATIONS = {1: 1.0, 2: 2.0, 4: 16.0, 8: 16.0}


def closer_limits(probed: Probed, precisions: Mapping[str, DType], limits: Mapping[str, Array]) -> dict[str, Array]:
    """Each is at least the usual one."""
    largest = {name: np.zeros(probed.truth[name].shape) for name in precisions}
    for run in range(_RUNS):
        for name, array in probed.attempt(_perturbation(run)).items():
            if name in largest:
                np.maximum(largest[name], calibration.deviation(array, probed.truth[name]), out=largest[name])
    closer = {name: largest[name] * _DEVIATIONS[precision.itemsize] for name, precision in precisions.items()}
    return {name: np.asarray(np.clip(closer[name], limit, NEAR_MISS * limit)) for name, limit in limits.items()}


def _perturbation(run: int) -> Perturb:
    def perturb(name: str, array: Array, precision: DType) -> Array:
        stream, wide = Stream("closer", run, name), calibration.widen(array, FLOAT64)
        ulp = 2.0 ** -float_format(precision).mantissa_bits
        if precision.itemsize >= 4:
            # The reference's own rounding is then a new sample in each run.
            return convert(np.asarray(wide * (1 + ulp * stream.signed_fractions(array.shape))), precision)
        # Rounding a dot product to a half type is like moving a whole row of one factor, or a whole column.
        shape = list(array.shape)
        if shape:
            shape[-2 if len(shape) > 1 and run % 3 == 2 else -1] = 1
        return np.asarray(wide * (1 + ulp / 2 * stream.signed_fractions(tuple(shape))))

    return perturb
