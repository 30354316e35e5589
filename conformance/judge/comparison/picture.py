"""A small summary of a failed comparison, for reports to draw."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from conformance.spec.dtypes import Array
from conformance.spec.expressions import ceil_div

_MOST_ROWS, _MOST_COLUMNS = 24, 48
_EDGES = (0.01, 0.1, 0.5, 1.0, 2.0, 10.0, 100.0)


def picture_of(shares: Array, axes: Sequence[str] | None) -> dict[str, Any]:
    """Return a heat map and a histogram of the errors.

    `cells` holds the percentage of wrong elements in each block of the output, with its last axis across. `counts`
    holds the number of elements whose error, as a share of the limit, is up to each of `edges`, and past them.
    """
    names = list(axes) if axes is not None and len(axes) == shares.ndim else [f"axis {n}" for n in range(shares.ndim)]
    wrong = np.atleast_1d(shares > 1)
    wrong = wrong.reshape(-1, wrong.shape[-1])
    rows, columns = _block_starts(wrong.shape[0], _MOST_ROWS), _block_starts(wrong.shape[1], _MOST_COLUMNS)
    totals = np.add.reduceat(np.add.reduceat(wrong, rows, axis=0, dtype=np.int64), columns, axis=1)
    areas = np.outer(np.diff(rows, append=wrong.shape[0]), np.diff(columns, append=wrong.shape[1]))
    return {
        "row_axis": " × ".join(names[:-1]),
        "column_axis": "".join(names[-1:]),
        "rows": [*rows.tolist(), wrong.shape[0]],
        "columns": [*columns.tolist(), wrong.shape[1]],
        "cells": ceil_div(totals * 100, areas).tolist(),
        "edges": list(_EDGES),
        "counts": np.bincount(np.searchsorted(_EDGES, shares.reshape(-1)), minlength=len(_EDGES) + 1).tolist(),
    }


def _block_starts(length: int, most: int) -> Array:
    return np.arange(0, length, ceil_div(length, most))
