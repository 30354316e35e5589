"""Kernels for `l2_normalize`, model-written without sight of the generators."""

import torch

from ..blind_third._shared import assume_contiguous, blocks, flush, lane_sum, row_tiles, serial_sums, shrink, tree_sum


def _by_rows(x, eps, body, y=None):
    y = torch.empty(x.shape, dtype=x.dtype) if y is None else y
    if x.numel():
        for rows in row_tiles(*x.shape):
            y[rows] = body(*shrink(x[rows].float(), eps))
    return y


def _divide(rows, eps):
    return rows / (rows.square().sum(1, keepdim=True) + eps).sqrt()


def divide_by_root(x, eps):
    return _by_rows(x, eps, _divide)


def lanes_and_rsqrt(x, eps):
    def body(rows, floor):
        return rows * (lane_sum(flush(rows * rows), min(32, rows.shape[1]))[:, None] + floor).rsqrt()

    return _by_rows(x, eps, body)


def serial_vectors_then_tree(x, eps):
    def body(rows, floor):
        partial = serial_sums(blocks(rows * rows, min(16, rows.shape[1])))[..., -1]
        return rows * (tree_sum(partial)[:, None] + floor).sqrt().reciprocal()

    return _by_rows(x, eps, body)


def float16_sum_of_squares(x, eps):
    """The sum of squares of a float16 row is held in float16, and overflows to give zeros: apache/mxnet#11938."""
    if x.dtype != torch.float16:
        return divide_by_root(x, eps)
    return _by_rows(x, eps, lambda rows, floor: rows / (tree_sum(rows.half().square()).float()[:, None] + floor).sqrt())


def eps_added_to_mean(x, eps):
    """Built on RMSNorm, which adds eps to the mean square, so eps counts H times: ml-explore/mlx-lm#1624."""
    return divide_by_root(x, eps * x.shape[1])


def threshold_instead_of_eps(x, eps):
    """There is no eps, and a row whose squares sum to at most 1e-12 is zeroed: ohdearquant/lattice#1652."""

    def body(rows, _):
        total = rows.square().sum(1, keepdim=True)
        return rows * torch.where(total > 1e-12, total.rsqrt(), 0.0)

    return _by_rows(x, eps, body)


def eps_floored_for_float16(x, eps):
    """The float16 path raises eps to 1e-4 so that it survives as a half: nntrainer/nntrainer#4318."""
    return divide_by_root(x, max(eps, 1e-4) if x.dtype == torch.float16 else eps)


def output_keeps_input_strides(x, eps):
    """The output inherits the strides of a permuted input but is written row by row: rahul-goel/fused-ssim#44."""
    y = torch.empty_like(x)
    _by_rows(x, eps, _divide, assume_contiguous(y))
    return y


FAULTY = [
    float16_sum_of_squares,
    eps_added_to_mean,
    threshold_instead_of_eps,
    eps_floored_for_float16,
    output_keeps_input_strides,
]
CORRECT = [divide_by_root, lanes_and_rsqrt, serial_vectors_then_tree]
