"""Faulty `row_cumsum` kernels, all model-written. Each has one fault."""

import torch

from ..torch_helpers import blocks, serial_sums
from .shared import prefix_sums, run


def running_sum_in_output(x):
    """The running sum is read back from the output, so 16-bit sums stall at 2048 or 256: ml-explore/mlx#3907."""
    return run(x, lambda rows: serial_sums(rows.to(x.dtype)))


def rows_on_grid_y(x):
    """Rows go on the grid's y axis, and above 65535 the launch silently fails: PaddlePaddle/Paddle#43722."""
    return torch.zeros(x.shape, dtype=x.dtype) if x.shape[0] > 65535 else run(x)


def carry_lost_after_4096(x):
    """Rows longer than 4096 lose the total of the earlier blocks: Jittor/jittor#330."""
    N = x.shape[1]
    return run(x, lambda rows: prefix_sums(blocks(rows, min(N, 4096))).flatten(1)[:, :N])


def infinity_becomes_maximum(x):
    """Once a sum is +inf, the later sums come out as the largest finite value: NVIDIA/cudf#17933."""

    def scan(rows):
        sums = prefix_sums(rows).to(x.dtype)
        infinite = sums == torch.inf
        sums[:, 1:].masked_fill_(infinite[:, :-1] & infinite[:, 1:], torch.finfo(x.dtype).max)
        return sums

    return run(x, scan)
