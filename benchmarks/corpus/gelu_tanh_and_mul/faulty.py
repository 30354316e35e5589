"""Faulty `gelu_tanh_and_mul` kernels, all model-written. Each has one fault."""

import torch

from ..torch_helpers import LEFTOVER, assume_contiguous, indices, tiles, vector_width
from .shared import inner, run


def tanh_from_exp(x):
    """tanh is (e^2z - 1) / (e^2z + 1), which is inf / inf for a gate above about 10: intel/llm-scaler#484."""

    def gelu(g):
        e = torch.exp(2 * inner(g))
        return 0.5 * g * (1 + (e - 1) / (e + 1))

    return run(x, gelu)


def tanh_saturates_early(x):
    """tanh is only good on [-2, 2], so gates below about -2.5 reach zero too soon: tenstorrent/tt-metal#5578."""

    def gelu(g):
        z = inner(g)
        beyond = torch.sign(z) * (0.9640276 + 0.0706508 * (z.abs() - 2)).clamp(max=1)
        return 0.5 * g * (1 + torch.where(z.abs() <= 2, torch.tanh(z), beyond))

    return run(x, gelu)


def strides_ignored(x):
    """The input is read as if contiguous, though it may be a split of a fused tensor: vllm-project/vllm#3324."""
    return run(assume_contiguous(x))


def ragged_work_group(x):
    """A work group whose size is no power of two leaves lanes unwritten: vllm-project/vllm-xpu-kernels#464."""
    y = run(x)
    D, width = y.shape[1], vector_width(x)
    if D and D % width == 0 and D // width < 1024:
        running = 1 << ((D // width).bit_length() - 1)
        for rows, cols in tiles(*y.shape):
            y[rows, cols].masked_fill_(indices(cols) // width >= running, LEFTOVER)
    return y
