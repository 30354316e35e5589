"""Faulty `l2_normalize` kernels, all model-written. Each has one fault."""

import torch

from ..torch_helpers import assume_contiguous, tree_sum
from .correct import divide_by_root
from .shared import by_rows, divide


def float16_sum_of_squares(x, eps):
    """The sum of squares of a float16 row is held in float16, and overflows to give zeros: apache/mxnet#11938."""
    if x.dtype != torch.float16:
        return divide_by_root(x, eps)
    return by_rows(x, eps, lambda rows, floor: rows / (tree_sum(rows.half().square()).float()[:, None] + floor).sqrt())


def eps_added_to_mean(x, eps):
    """Built on RMSNorm, which adds eps to the mean square, so eps counts H times: ml-explore/mlx-lm#1624."""
    return divide_by_root(x, eps * x.shape[1])


def threshold_instead_of_eps(x, eps):
    """There is no eps, and a row whose squares sum to at most 1e-12 is zeroed: ohdearquant/lattice#1652."""

    def body(rows, _):
        total = rows.square().sum(1, keepdim=True)
        return rows * torch.where(total > 1e-12, total.rsqrt(), 0.0)

    return by_rows(x, eps, body)


def eps_floored_for_float16(x, eps):
    """The float16 path raises eps to 1e-4 so that it survives as a half: nntrainer/nntrainer#4318."""
    return divide_by_root(x, max(eps, 1e-4) if x.dtype == torch.float16 else eps)


def output_keeps_input_strides(x, eps):
    """The output inherits the strides of a permuted input but is written row by row: rahul-goel/fused-ssim#44."""
    y = torch.empty_like(x)
    by_rows(x, eps, divide, assume_contiguous(y))
    return y
