"""The distribution behind a `Sampled` comparison, and the positions that rounding or a tie leaves open."""

import math
from collections.abc import Iterator

import numpy as np

from conformance.cases.stream import Stream
from conformance.judge.comparison import calibration
from conformance.judge.comparison.rules import Drawn
from conformance.judge.oracles.question import Estimate
from conformance.spec.call import Arguments
from conformance.spec.comparisons import Sampled
from conformance.spec.dtypes import FLOAT64, Array, float_arrays, float_format
from conformance.spec.errors import DefinitionError
from conformance.workers.serving.reference import call_by_name

# In half-ulps, by the size in bytes of the coarsest float: how far a kernel's sum of chances may be off.
_ROUNDING = {1: 2.0, 2: 4.0, 4: 64.0, 8: 64.0}
_TIE_BREAK = 2.0**-40


def drawn_rule(estimate: Estimate, comparison: Sampled) -> Drawn:
    arguments, shape = estimate.owner.arguments, estimate.shape
    floats = float_arrays(arguments)
    wide = {**arguments, **{name: calibration.widen(array, FLOAT64) for name, array in floats.items()}}
    weights = _weights(comparison, wide, shape)
    precision = calibration.coarsest(array.dtype for array in floats.values())
    rounding = _ROUNDING[precision.itemsize] * 2.0 ** -(float_format(precision).mantissa_bits + 1)
    rounding *= calibration.sum_allowance(precision, weights.shape[1])

    is_open = np.zeros(weights.shape, bool)
    for moved in _moved(wide, list(floats), rounding):
        is_open |= (_weights(comparison, moved, shape) > 0) != (weights > 0)
    if alike := [wide[name].reshape(weights.shape) for name in floats if floats[name].size == weights.size]:
        is_open = _with_ties(is_open, alike)
    is_undefined = ~np.isfinite(weights).all(axis=1) | ~(weights > 0).any(axis=1)
    # Where infinity or NaN has spoilt the weights, the draw must still be in range.
    is_free = np.zeros(len(weights), bool)
    if estimate.unspecified is not None:
        is_free = estimate.unspecified.reshape(-1) & np.isfinite(weights).all(axis=1)
    is_open[is_undefined | is_free] = True
    sure = np.where(is_open, 0.0, weights)
    totals = sure.sum(axis=1, keepdims=True)
    return Drawn(sure / np.where(totals > 0, totals, 1), is_open | (weights > 0), is_free, rounding)


def _weights(comparison: Sampled, arguments: Arguments, shape: tuple[int, ...]) -> Array:
    weights = np.asarray(call_by_name(comparison.weights, arguments), FLOAT64)
    positions, rows = weights.shape[-1] if weights.ndim else 0, math.prod(shape)
    if weights.ndim and weights.size == rows * positions and not (weights < 0).any():
        return weights.reshape(rows, positions)
    if weights.shape[:-1] == (*shape[:-1], 1) and not (weights < 0).any():
        return np.broadcast_to(weights, (*shape, positions)).reshape(rows, positions)
    found = f"shape {list(weights.shape)}" + (" and a negative value" if (weights < 0).any() else "")
    raise DefinitionError(f"the weights have {found}; they need shape {list(shape)} and one more axis")


def _moved(arguments: Arguments, floats: list[str], rounding: float) -> Iterator[Arguments]:
    """Yield the arguments with their floats moved a little, to find the positions that rounding leaves open.

    Scaling a whole input moves a cut as far as rounding can. Faint moves, made both ways, reverse each tie.
    """
    for sign in (1, -1):
        for name in floats:
            yield {**arguments, name: arguments[name] * (1 + sign * rounding)}
        moves = {name: Stream("ties", name).signed_fractions(arguments[name].shape) for name in floats}
        yield {**arguments, **{name: arguments[name] * (1 + sign * _TIE_BREAK * moves[name]) for name in floats}}


def _with_ties(is_open: Array, inputs: list[Array]) -> Array:
    """Return `is_open`, with each position added whose inputs lie between those of open ones.

    That happens when only a few of many equal inputs were found to be open.
    """
    is_between = np.ones(is_open.shape, bool)
    for values in inputs:
        lowest = np.where(is_open, values, np.inf).min(axis=1, keepdims=True, initial=np.inf)
        highest = np.where(is_open, values, -np.inf).max(axis=1, keepdims=True, initial=-np.inf)
        is_between &= (lowest <= values) & (values <= highest)
    return is_open | is_between
