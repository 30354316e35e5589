"""What the correct and the faulty `embedding_lookup` kernels are built from."""

import torch

from ..torch_helpers import tiles


def run(ids, table, fetch=None):
    y = torch.empty((len(ids), table.shape[1]), dtype=table.dtype)
    for rows, cols in tiles(*y.shape):
        y[rows, cols] = table[:, cols][ids[rows]] if fetch is None else fetch(ids[rows], cols)
    return y
