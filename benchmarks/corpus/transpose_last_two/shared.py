"""What the correct and the faulty `transpose_last_two` kernels are built from."""

import torch


def allocate(x):
    return torch.empty((x.shape[0], x.shape[2], x.shape[1]), dtype=x.dtype)
