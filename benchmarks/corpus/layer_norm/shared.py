"""What the correct and the faulty `layer_norm` kernels are built from."""

import torch

from ..torch_helpers import row_tiles


def two_pass(rows, eps):
    centred = rows - rows.mean(1, keepdim=True)
    return centred * torch.rsqrt((centred * centred).mean(1, keepdim=True) + eps)


def run(x, weight, bias, eps, normalise=two_pass, count=None):
    T, H = x.shape
    y = torch.empty((T, H), dtype=x.dtype)
    for rows in row_tiles(T if count is None else count, H):
        y[rows] = normalise(x[rows].float(), eps) * weight.float() + bias.float()
    return y
