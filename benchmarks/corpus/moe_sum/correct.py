"""Correct `moe_sum` kernels, all model-written."""

import torch

from ..torch_helpers import flush, serial_sums, tree_sum
from .shared import dot, run


def serial_float(x, weights):
    """Add the experts one after another in float32."""

    def combine(experts, weights):
        return serial_sums((experts * weights[:, :, None]).transpose(1, 2))[..., -1]

    return run(x, weights, combine if x.shape[1] else dot)


def flushed_tree(x, weights):
    """Add the experts pairwise, and flush a subnormal sum."""
    return run(x, weights, lambda experts, w: flush(tree_sum((experts * w[:, :, None]).transpose(1, 2))))


def batched_matmul(x, weights):
    """Multiply each token's weights into its experts with a float32 GEMM."""
    return run(x, weights, lambda experts, w: torch.bmm(w[:, None], experts)[:, 0])
