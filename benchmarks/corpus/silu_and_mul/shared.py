"""What the correct and the faulty `silu_and_mul` kernels are built from."""

import torch

from ..torch_helpers import tiles


def by_tiles(x, body):
    width = x.shape[1] // 2
    gate, up = x[:, :width], x[:, width:]
    y = torch.empty(gate.shape, dtype=x.dtype)
    for tile in tiles(*y.shape):
        y[tile] = body(gate[tile].float(), up[tile].float())
    return y
