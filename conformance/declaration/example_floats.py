"""What the example calls show about one float tensor: its range, its order and its norm."""

from collections.abc import Sequence

import numpy as np

from conformance.model.dtypes import FLOAT64, Array, float_format
from conformance.model.pattern import Floats, Norm

# Fewer values than this may be sorted, or lie within 1, by chance.
_PLAINLY = 4


def floats_in(arrays: Sequence[Array]) -> Floats:
    with np.errstate(all="ignore"):
        wide = [array.astype(FLOAT64) for array in arrays]
    values = np.concatenate([array.reshape(-1) for array in wide])
    sample = values[:: 1 + values.size // 4096]
    distinct = len(np.unique(sample))
    is_few = distinct == 1 or (distinct <= 3 and sample.size >= 2 * _PLAINLY)
    are_powers_of_two = (np.abs(np.frexp(sample)[0]) == 0.5).all()
    if not values.size or is_few or are_powers_of_two or not np.isfinite(values).all() or (sample % 1 == 0).all():
        return Floats(is_special=True)
    low, high = values.min(), values.max()
    # Small values from a normal distribution lie within 1 too, but do not come near it.
    is_within_one = max(-low, high) <= 1 and (low >= 0 or (max(-low, high) > 0.9 and values.size >= 4 * _PLAINLY))
    rows = [array for array in wide if array.ndim and array.shape[-1] >= _PLAINLY]
    reach = 1.0 if is_within_one else np.inf
    positive_floor = 1.0 if low >= 1 else 0.0
    return Floats(
        low=positive_floor if low >= 0 else -reach,
        high=0.0 if high <= 0 else reach,
        is_never_zero=bool((values != 0).all()),
        is_sorted=len(rows) == len(wide) and all((np.diff(array) >= 0).all() for array in rows),
        norm=_norm(wide, 4 * 2.0 ** -float_format(arrays[0].dtype).mantissa_bits + 1e-5),
    )


def _norm(arrays: Sequence[Array], tolerance: float) -> Norm | None:
    if not all(array.ndim and array.shape[-1] > 1 for array in arrays):
        return None
    with np.errstate(all="ignore"):
        for norm, term, room in ((Norm.SUM, np.abs, 1), (Norm.LENGTH, np.square, 2), (Norm.LOGARITHMS, np.exp, 8)):
            if all((np.abs(term(array).sum(axis=-1) - 1) <= room * tolerance).all() for array in arrays):
                return norm
    return None
