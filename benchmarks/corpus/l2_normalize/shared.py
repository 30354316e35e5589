"""What the correct and the faulty `l2_normalize` kernels are built from."""

import torch

from ..torch_helpers import row_tiles, shrink


def by_rows(x, eps, body, y=None):
    y = torch.empty(x.shape, dtype=x.dtype) if y is None else y
    if x.numel():
        for rows in row_tiles(*x.shape):
            y[rows] = body(*shrink(x[rows].float(), eps))
    return y


def divide(rows, eps):
    return rows / (rows.square().sum(1, keepdim=True) + eps).sqrt()
