"""The scores behind a `TopK` comparison."""

from collections.abc import Callable

import numpy as np

from conformance.judge.comparison import calibration, topk
from conformance.judge.oracles.effort import Effort
from conformance.judge.oracles.noise import Perturb, measure_noise, unperturbed
from conformance.spec.call import Arguments, Outputs
from conformance.spec.comparisons import TopK
from conformance.spec.dtypes import FLOAT32, FLOAT64, Array, DType, convert, float_arrays
from conformance.workers.serving.reference import call_by_name


def scores_of(comparison: TopK, arguments: Arguments) -> Array:
    return _call(comparison, arguments, unperturbed)[0]


def has_overflowed(comparison: TopK, arguments: Arguments) -> bool:
    """Return whether some score is not finite only because the inputs are large.

    A score that is not finite may mark a masked position. Then it is the same with smaller floats.
    """

    def within_one(name: str, array: Array, precision: DType) -> Array:
        wide = unperturbed(name, array, precision)
        return np.asarray(wide / np.abs(wide[np.isfinite(wide)]).max(initial=1.0))

    is_lost = ~np.isfinite(scores_of(comparison, arguments))
    return bool(is_lost.any() and np.isfinite(_call(comparison, arguments, within_one)[0][is_lost]).any())


def scores_with_slack(comparison: TopK, arguments: Arguments, effort: Effort) -> tuple[Array, Array]:
    """The scores, and how far a kernel's rounding may move each."""
    scores, magnitudes = _call(comparison, arguments, unperturbed)
    slack = topk.slack_of(scores, magnitudes)
    dtypes = [array.dtype for array in float_arrays(arguments).values()]
    if magnitudes is not None or not dtypes or not scores.ndim or _are_inputs(scores, arguments):
        return scores, slack

    def run(perturb: Perturb) -> Outputs:
        return {"scores": _call(comparison, arguments, perturb)[0]}

    return scores, slack + _error_of_computing(run, scores, dtypes, effort)


def _error_of_computing(run: Callable[[Perturb], Outputs], scores: Array, dtypes: list[DType], effort: Effort) -> Array:
    precision = calibration.coarsest(dtype for dtype in dtypes if dtype.itemsize > 1)
    of_outputs = measure_noise(run, {"scores": scores}, {"scores": precision}, calibration.coarsest(dtypes), effort)
    noise = of_outputs["scores"]
    best = np.nan_to_num(np.abs(scores), nan=0.0, posinf=0.0).max(axis=-1, keepdims=True, initial=0.0)
    return np.asarray(noise.own_limit(precision) + calibration.flushed_below(FLOAT32) + calibration.NEGLIGIBLE * best)


def _are_inputs(scores: Array, arguments: Arguments) -> bool:
    """Return whether the scores are an input, or its magnitudes. Those are ranked with no rounding at all."""
    magnitudes = np.abs(scores)
    for array in float_arrays(arguments).values():
        with np.errstate(invalid="ignore"):
            if array.size == scores.size:
                is_same = np.abs(convert(array, FLOAT64)).reshape(scores.shape) == magnitudes
                if (is_same | ~np.isfinite(scores)).all():
                    return True
    return False


def _call(comparison: TopK, arguments: Arguments, perturb: Perturb) -> tuple[Array, Array | None]:
    perturbed = {name: perturb(name, array, array.dtype) for name, array in float_arrays(arguments).items()}
    found = call_by_name(comparison.scores, {**arguments, **perturbed})
    scores, magnitudes = found if isinstance(found, tuple) else (found, None)
    return np.array(scores, FLOAT64), magnitudes
