"""Faulty `moe_sum` kernels, all model-written. Each has one fault."""

import torch

from ..torch_helpers import INT32_END, LEFTOVER, Pointer, assume_contiguous, indices, serial_sums, tiles
from .shared import dot, run


def narrow_accumulator(x, weights):
    """The kernels for 2 to 4 experts keep their running sum in the input dtype: vllm-project/vllm#46643."""

    def combine(experts, weights):
        return serial_sums((experts * weights[:, :, None]).to(x.dtype).transpose(1, 2))[..., -1]

    return run(x, weights, combine if 2 <= x.shape[1] <= 4 else dot)


def weight_row_not_scaled(x, weights):
    """A token's weights start at t where they should start at t * K: ByteDance-Seed/Triton-distributed#133."""
    if weights.is_contiguous():
        weights = Pointer(weights, strides=(1, 1))
    return run(x, weights)


def floored_grid(x, weights):
    """The grid has H // 256 blocks a token, so the columns after them stay zero: vllm-project/vllm#49087."""
    y = run(x, weights)
    y[:, x.shape[2] // 256 * 256 :] = 0
    return y


def int32_source_row(x, weights):
    """source_row * H is an int32, and points outside x from 2^31 elements on: NVIDIA/TransformerEngine#2908."""
    T, K, H = x.shape
    y = torch.empty((T, H), dtype=x.dtype)
    for rows, cols in tiles(T, H, cost=K):
        wrapped = (indices(rows)[:, None] * K + torch.arange(K)) * H >= INT32_END
        y[rows, cols] = dot(x[rows, :, cols].float().masked_fill(wrapped[..., None], LEFTOVER), weights[rows])
    return y


def empty_sum_unwritten(x, weights):
    """The output is initialised inside the reduction loop, so K = 0 leaves it unwritten: apache/tvm#19578."""
    y = run(x, weights)
    return y if x.shape[1] else y.fill_(LEFTOVER)


def weight_strides_ignored(x, weights):
    """The strides of x reach the kernel, and the mixing weights are taken to be contiguous: ROCm/aiter#5292."""
    return run(x, assume_contiguous(weights))
