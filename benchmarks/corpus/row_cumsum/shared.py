"""What the correct and the faulty `row_cumsum` kernels are built from."""

import torch

from ..torch_helpers import row_tiles


def prefix_sums(rows):
    return torch.cumsum(rows, -1)


def run(x, scan=prefix_sums):
    y = torch.empty(x.shape, dtype=x.dtype)
    if x.shape[1]:
        for rows in row_tiles(*x.shape):
            y[rows] = scan(x[rows].float())
    return y
