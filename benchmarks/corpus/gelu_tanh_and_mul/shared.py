"""What the correct and the faulty `gelu_tanh_and_mul` kernels are built from."""

import torch

from ..torch_helpers import tiles


def inner(g):
    return 0.7978845608028654 * (g + 0.044715 * g * g * g)


def tanh_gelu(g):
    return 0.5 * g * (1 + torch.tanh(inner(g)))


def run(x, gelu=tanh_gelu):
    T, D = x.shape[0], x.shape[1] // 2
    y = torch.empty((T, D), dtype=x.dtype)
    for rows, cols in tiles(T, D):
        y[rows, cols] = gelu(x[rows, cols].float()) * x[rows, D + cols.start : D + cols.stop].float()
    return y
