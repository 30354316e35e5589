"""Integers that come from rounded floats, such as the argmax of a product.

Where two candidates are within rounding of each other, a correct kernel may give either. Where they tie exactly, or
where the reference only compares its inputs, the reference's answer is the only right one.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from conformance.cases.stream import Stream
from conformance.judge.comparison import calibration
from conformance.judge.oracles.probes import Probed
from conformance.spec.call import Outputs
from conformance.spec.dtypes import FLOAT16, FLOAT32, FLOAT64, Array, DType, convert, float_format
from conformance.spec.errors import DefinitionError

_PAIRS_OF_RUNS = 8
# Integers that are this many times as large as their moves are counts. An index jumps by about its own size.
_COUNT_TO_SPREAD = 4
# In half-ulps, by the size in bytes of the working precision. It is several times what rounding can do, so that a few
# random moves are sure to cross any gap that rounding could.
_STRENGTH = {1: 4.0, 2: 8.0, 4: 64.0, 8: 64.0}
# Any more, and every large int8 would be free by one.
_STRENGTH_BEFORE_QUANTIZING, _MOST_STEPS = 2.0, 2


@dataclass(frozen=True)
class Span:
    """The values that each element may have."""

    low: Array
    high: Array

    def including(self, values: Array) -> "Span":
        return Span(np.minimum(self.low, values), np.maximum(self.high, values))


def unstable_spans(probed: Probed, dtypes: Mapping[str, DType], coarsest: DType, longest_axis: int) -> dict[str, Span]:
    """Return the allowed values of each output in `dtypes` that rounding can change."""
    truth = {name: convert(probed.truth[name], dtype) for name, dtype in dtypes.items()}
    spans = {name: Span(array, array) for name, array in truth.items()}
    precision, half_ulps, natively = coarsest, _STRENGTH[coarsest.itemsize], {}
    if coarsest.itemsize < 4 and all(dtype.kind in "iu" and dtype.itemsize == 1 for dtype in dtypes.values()):
        # A kernel quantizes in float32, whatever it reads, unless the reference itself rounds on the way.
        natively = _rounded_before_quantizing(probed, truth)
        precision, half_ulps = (coarsest, _STRENGTH_BEFORE_QUANTIZING) if natively else (FLOAT32, _STRENGTH[4])
    elif coarsest in (FLOAT16, FLOAT32):
        # A partial result may overflow float16, and then ties with every other that does.
        # In float32, it may take several roundings together to cross a gap, which no random move is sure to match.
        natively = dict(probed.attempt(lambda _, array, held_in: convert(array, held_in)))
    for name in natively.keys() & dtypes.keys():
        spans[name] = spans[name].including(convert(natively[name], dtypes[name]))
    strength = half_ulps * 2.0 ** -(float_format(precision).mantissa_bits + 1)
    for pair in range(_PAIRS_OF_RUNS):
        for move in (strength, -strength):
            moved = {
                name: convert(array, dtypes[name])
                for name, array in probed.altered(_mover(pair, move)).items()
                if name in dtypes
            }
            if all(np.array_equal(array, truth[name]) for name, array in moved.items()):
                continue
            # The same moves, too faint to cross any gap, change only what ties exactly.
            faint = probed.altered(_mover(pair, move * calibration.faintness_for(precision)))
            for name in moved.keys() & faint.keys():
                seen = np.where(moved[name] == convert(faint[name], dtypes[name]), truth[name], moved[name])
                spans[name] = spans[name].including(seen)
    changed = {name: span for name, span in spans.items() if not np.array_equal(span.low, span.high)}
    return {name: _with_unmet_values(span, longest_axis) for name, span in changed.items()}


def _rounded_before_quantizing(probed: Probed, truth: Outputs) -> dict[str, Array]:
    """Return the outputs that the inputs' own dtypes move, but not far. A narrow sum may move them far."""
    try:
        native = probed.native()
    except DefinitionError:
        return {}
    names = [name for name in truth.keys() & native.keys() if native[name].shape == truth[name].shape]
    alike = {name: convert(native[name], truth[name].dtype) for name in names}
    steps = {name: np.abs(each.astype(np.int16) - truth[name]).max(initial=0) for name, each in alike.items()}
    return {name: each for name, each in alike.items() if 0 < steps[name] <= _MOST_STEPS}


def _mover(pair: int, strength: float) -> Callable[[str, Array], Array]:
    def move(name: str, array: Array) -> Array:
        stream = Stream("unstable", pair, name)
        moves = stream.signed_fractions(array.shape)
        # Rounding a long sum is like moving all its terms together, so whole slices move too.
        for axis, length in enumerate(array.shape):
            shape = [length if other == axis else 1 for other in range(array.ndim)]
            moves = moves + stream.signed_fractions(tuple(shape))
        return np.asarray(array * (1 + strength * moves))

    return move


def _with_unmet_values(span: Span, longest_axis: int) -> Span:
    """Widen a span to the values that rounding can give and the runs did not meet.

    A count stays near those that they met, and an index need not.
    """
    dtype = span.low.dtype
    if dtype.itemsize == 1:
        return span
    is_unstable, ends = span.low != span.high, np.iinfo(dtype)
    low, high = span.low.astype(FLOAT64), span.high.astype(FLOAT64)
    if _COUNT_TO_SPREAD * (high - low).sum() <= np.abs(low[is_unstable]).sum():
        low, high = low - (high - low), high + (high - low)
    else:
        low, high = np.minimum(low, 0), np.maximum(high, min(longest_axis - 1, ends.max))
    return Span(
        np.where(is_unstable, convert(low, dtype), span.low), np.where(is_unstable, convert(high, dtype), span.high)
    )
