"""The scores behind a `TopK` comparison."""

import numpy as np

from conformance.comparison import calibration, topk
from conformance.model.call import Arguments
from conformance.model.comparisons import TopK
from conformance.model.dtypes import FLOAT64, Array, is_float
from conformance.worker.reference import call_by_name


def scores_of(comparison: TopK, arguments: Arguments) -> tuple[Array, Array]:
    """The scores, and how far a kernel's rounding may move each."""
    floats = {
        name: value for name, value in arguments.items() if isinstance(value, np.ndarray) and is_float(value.dtype)
    }
    widened = {name: calibration.widen(array, FLOAT64) for name, array in floats.items()}
    found = call_by_name(comparison.scores, {**arguments, **widened})
    scores, magnitudes = found if isinstance(found, tuple) else (found, None)
    scores = np.asarray(scores, FLOAT64)
    return scores, topk.slack_of(scores, magnitudes)
