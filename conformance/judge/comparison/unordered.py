"""Matching up two arrays whose slices along one axis may come in any order."""

import math
from typing import Any

import numpy as np

from conformance.judge.comparison.elementwise import error_shares
from conformance.spec.dtypes import FLOAT64, Array, is_float


def places_in(expected: Array, actual: Array, axis: int, unspecified: Array | None, limit: Array | None) -> Array:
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
    # Sorting pairs single values as well as anything can.
    if limit is not None and shape[2] > 1:
        is_open = np.zeros((), bool) if unspecified is None else unspecified
        arrays = [np.broadcast_to(each, expected.shape).reshape(shape) for each in (actual, expected, limit, is_open)]
        for own_partners, *slices in zip(partners, *arrays, strict=True):
            _pair_again(own_partners, *slices)
    places = np.arange(expected.size).reshape(shape)
    return np.take_along_axis(places, partners[..., None], axis=1).reshape(expected.shape)


def _pair_again(partners: Array, actual: Array, expected: Array, limit: Array, is_open: Array) -> None:
    """Give each slice that is too far from its partner the nearest of those that are left.

    Rounding can swap two slices whose first elements are nearly equal, and sorting then pairs them wrongly.
    """

    def distances(mine: Any, theirs: Array) -> Array:
        shares = error_shares(actual[mine], expected[theirs], limit[theirs])
        return np.asarray(np.where(is_open[mine], 0.0, shares).max(axis=-1))

    unpaired = np.flatnonzero(distances(slice(None), partners) > 1)
    left = partners[unpaired][np.argsort(expected[partners[unpaired], 0].astype(FLOAT64), kind="stable")]
    firsts, reach = expected[left, 0].astype(FLOAT64), np.nanmax(limit[left, 0], initial=0.0)
    is_taken, found = np.zeros(len(left), bool), []
    for place in unpaired:
        first = float(actual[place, 0])
        near = np.arange(np.searchsorted(firsts, first - reach), np.searchsorted(firsts, first + reach, side="right"))
        near = near[~is_taken[near]]
        shares = distances(place, left[near])
        if not near.size or shares.min() > 1:
            break  # it fails whatever the others get
        found.append(near[shares.argmin()])
        is_taken[found[-1]] = True
    partners[unpaired] = np.concatenate([left[found], left[~is_taken]])


def _order(slices: Array, is_free: Array) -> Array:
    """Return the order that sorts the slices by their first element, then their second, and so on.

    Free ones go last.
    """
    with np.errstate(invalid="ignore"):
        keys = np.moveaxis(slices.astype(FLOAT64) if is_float(slices.dtype) else slices, -1, 0)
    return np.asarray(np.lexsort([*keys[::-1], is_free], axis=-1))
