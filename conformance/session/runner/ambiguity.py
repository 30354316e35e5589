"""Where the reference gives one of several right results: at a tie, or where rows write to one place."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from conformance.cases.stream import Stream
from conformance.judge.comparison.stated import are_close
from conformance.judge.oracles.vetting import Answer, Query
from conformance.session.runner.vetter import Vetter
from conformance.spec.call import Arguments, Outputs
from conformance.spec.dtypes import FLOAT64, Array, convert, float_arrays, is_float

_PAIRS_OF_RUNS = 4
# It survives a cast to float32, and crosses no gap between two values of a half type.
_NUDGE, _NUDGE_OF_ZERO = 2.0**-16, 2.0**-60
# A float that moves by this share of its row's largest value has jumped. A nudge moves it far less.
_JUMP = 2.0**-5


#: Given a call, a new order for the places along some of its axes.
_Order = Callable[[Arguments, Mapping[str, int]], Array]


def _reversed(arguments: Arguments, axes: Mapping[str, int]) -> Array:
    return np.arange(max((arguments[name].shape[axis] for name, axis in axes.items()), default=0))[::-1]


def _sorted_by(name: str, step: int, arguments: Arguments, axes: Mapping[str, int]) -> Array:
    if name not in axes or not arguments[name].size:
        return _reversed(arguments, axes)
    rows = np.moveaxis(arguments[name], axes[name], 0)
    return np.asarray(np.lexsort(rows.reshape(len(rows), -1).T)[::step])


def is_order_free(vetter: Vetter, arguments: Arguments, axes: Mapping[str, int], order_of: _Order = _reversed) -> bool:
    """Return whether the results stay the same when the given axis of each tensor is put in another order."""
    axes = {name: axis for name, axis in axes.items() if isinstance(arguments.get(name), np.ndarray)}
    order = order_of(arguments, axes)
    if any(arguments[name].shape[axis] != len(order) for name, axis in axes.items()):
        return False
    flipped = {**arguments, **{name: arguments[name].take(order, axis) for name, axis in axes.items()}}
    forwards, backwards = vetter.run(arguments), vetter.run(flipped)
    if forwards.rejection or backwards.rejection:
        return False
    one, other = {**arguments, **forwards.outputs}, {**flipped, **backwards.outputs}

    def orders_of(name: str) -> Iterator[Array]:
        if name not in axes:
            yield other[name]
        if name in axes or name not in arguments:
            own = [n for n, each in enumerate(other[name].shape) if each == len(order) and axes.get(name, n) == n]
            yield from (other[name].take(np.argsort(order), axis) for axis in own)

    names = {*forwards.outputs, *backwards.outputs}
    return all(name in other and any(are_close(one.get(name), each) for each in orders_of(name)) for name in names)


def depends_on_order(vetter: Vetter, arguments: Arguments) -> bool:
    """Return whether the order of some indices matters here, although it does not in the valid call."""
    # Rows that are nearly equal would hide which of them won.
    arguments = {name: _spread(name, value) for name, value in arguments.items()}
    tensors = [each for each in vetter.op.forward.tensors if each.shape]
    integers = [each for each in tensors if any(dtype.kind in "iu" for dtype in each.dtypes)]
    indices = [each for each in integers if _may_be_indices(vetter, each.name)]
    for size in dict.fromkeys(axis for each in indices for axis in each.shape or () if not axis.isdigit()):
        axes = {each.name: (each.shape or ()).index(size) for each in tensors if size in (each.shape or ())}
        key = next(each for each in indices if each.name in axes)
        # A write needs a place and a value. A vector alone on its axis belongs to its positions.
        if len(axes) == len(key.shape or ()) == 1:
            continue
        # Rows that repeat may give the same backwards by chance, but not with equal rows side by side.
        orders = (_reversed, partial(_sorted_by, key.name, 1), partial(_sorted_by, key.name, -1))
        telling = next((each for each in orders if not is_order_free(vetter, arguments, axes, each)), None)
        if telling and all(is_order_free(vetter, vetter.valid_call, axes, each) for each in {_reversed, telling}):
            return True
    return False


def _may_be_indices(vetter: Vetter, name: str) -> bool:
    """Return whether the integers are small enough to index some tensor of the valid call.

    Tokens are not indices: their order may matter only once they match, and that is no collision.
    """
    high = getattr(vetter.op.domains.get(name), "high", None)
    values = (*vetter.valid_call.values(), *vetter.usual.outputs.values())
    return not isinstance(high, int) or any(high < each.size for each in values if isinstance(each, np.ndarray))


def _spread(name: str, value: Any) -> Any:
    if not (isinstance(value, np.ndarray) and is_float(value.dtype)):
        return value
    return convert(
        np.asarray(value.astype(FLOAT64) * (0.75 + Stream("spread", name).signed_fractions(value.shape) / 4)),
        value.dtype,
    )


def tied_elements(vetter: Vetter, arguments: Arguments) -> Outputs:
    """Return, by output, the elements that depend on how a tie between floats is broken.

    All values move outwards, each by another amount. So a value that sits on a fixed threshold is no tie.
    """
    floats = float_arrays(arguments)
    tied: dict[str, Array] = {}
    runs: list[Answer] = []
    for pair in range(_PAIRS_OF_RUNS if floats else 0):
        shares = {name: Stream("ties", pair, name).signed_fractions(each.shape) for name, each in floats.items()}
        runs += (_run_nudged(vetter, arguments, {name: 1 + sign * x for name, x in shares.items()}) for sign in (1, -1))
    # The two runs of a pair agree on the middle one of three, so all are held against the first.
    for one, other in ((runs[0], each) for each in runs[1:]):
        for name in one.outputs.keys() & other.outputs.keys() - vetter.op.compare.keys():
            if (differs := _differences(one.outputs[name], other.outputs[name])).any():
                tied[name] = differs | tied.get(name, False)
    return {
        name: _with_neighbours(mask, vetter.usual.dtypes.get(name, FLOAT64).kind in "iu") for name, mask in tied.items()
    }


def _run_nudged(vetter: Vetter, arguments: Arguments, shares: Mapping[str, Array]) -> Answer:
    wide = {name: arguments[name].astype(FLOAT64) for name in shares}
    nudged = {
        name: np.asarray(wide[name] + (wide[name] * _NUDGE + _NUDGE_OF_ZERO) * each) for name, each in shares.items()
    }
    return vetter.ask([Query({**arguments, **nudged}, is_quick=True)])[0]


def _differences(one: Array, other: Array) -> Array:
    if one.shape != other.shape:
        return np.ones((), bool)
    if not is_float(one.dtype):
        return np.asarray(one != other)
    with np.errstate(all="ignore"):
        one, other = one.astype(FLOAT64), other.astype(FLOAT64)
        finite = np.where(np.isfinite(one), np.abs(one), 0)
        scale = finite.max(axis=-1, keepdims=True, initial=0) if one.ndim else finite
        return np.asarray(np.abs(one - other) > _JUMP * scale + 2.0**-40)


def _with_neighbours(mask: Array, holds_positions: bool) -> Array:
    """Widen a mask of tied elements, as a few runs do not show every way to break a tie.

    Tied positions lie side by side. Other values lie anywhere in their row.
    """
    if not mask.ndim:
        return mask
    if not holds_positions:
        return np.broadcast_to(mask.any(axis=-1, keepdims=True), mask.shape)
    # A tie may go on past the end of the result.
    padded = np.pad(mask, [(0, 0)] * (mask.ndim - 1) + [(1, 1)], constant_values=mask.shape[-1] > 1)
    return np.asarray(mask | (padded[..., :-2] & padded[..., 2:]))
