"""Correct `l2_normalize` kernels, all model-written."""

from ..torch_helpers import blocks, flush, lane_sum, serial_sums, tree_sum
from .shared import by_rows, divide


def divide_by_root(x, eps):
    return by_rows(x, eps, divide)


def lanes_and_rsqrt(x, eps):
    def body(rows, floor):
        return rows * (lane_sum(flush(rows * rows), min(32, rows.shape[1]))[:, None] + floor).rsqrt()

    return by_rows(x, eps, body)


def serial_vectors_then_tree(x, eps):
    def body(rows, floor):
        partial = serial_sums(blocks(rows * rows, min(16, rows.shape[1])))[..., -1]
        return rows * (tree_sum(partial)[:, None] + floor).sqrt().reciprocal()

    return by_rows(x, eps, body)
