"""What the correct and the faulty `moe_sum` kernels are built from."""

import torch

from ..torch_helpers import tiles


def dot(experts, weights):
    return (experts * weights[:, :, None]).sum(1)


def run(x, weights, combine=dot):
    T, K, H = x.shape
    y = torch.empty((T, H), dtype=x.dtype)
    for rows, cols in tiles(T, H, cost=K):
        y[rows, cols] = combine(x[rows, :, cols].float(), weights[rows])
    return y
