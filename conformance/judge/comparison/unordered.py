"""Matching up two arrays whose slices along one axis may come in any order."""

import math

import numpy as np

from conformance.spec.dtypes import FLOAT64, Array, is_float


def places_in(expected: Array, actual: Array, axis: int, unspecified: Array | None) -> Array:
    """For each element of `actual`, the flat index of its partner in `expected`. Unspecified slices stay in place."""
    axis %= expected.ndim
    shape = (math.prod(expected.shape[:axis]), expected.shape[axis], math.prod(expected.shape[axis + 1 :]))
    is_free = np.zeros(shape[:2], bool)
    if unspecified is not None:
        is_free[...] = unspecified.reshape(shape).all(axis=-1)
    partners = np.empty(shape[:2], np.intp)
    orders = [_order(each.reshape(shape), is_free) for each in (actual, expected)]
    np.put_along_axis(partners, orders[0], orders[1], axis=1)
    partners = np.where(is_free, np.arange(shape[1]), partners)
    places = np.arange(expected.size).reshape(shape)
    return np.take_along_axis(places, partners[..., None], axis=1).reshape(expected.shape)


def _order(slices: Array, is_free: Array) -> Array:
    """Return the order that sorts the slices by their first element, then their second, and so on.

    Free ones go last.
    """
    with np.errstate(invalid="ignore"):
        keys = np.moveaxis(slices.astype(FLOAT64) if is_float(slices.dtype) else slices, -1, 0)
    return np.asarray(np.lexsort([*keys[::-1], is_free], axis=-1))
