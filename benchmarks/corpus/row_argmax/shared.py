"""What the correct and the faulty `row_argmax` kernels are built from."""

import torch

from ..torch_helpers import bits, row_tiles

INT32_MAX = (1 << 31) - 1


def by_rows(x, body):
    index = torch.empty(len(x), dtype=torch.int64)
    for rows in row_tiles(*x.shape):
        index[rows] = body(x[rows].float())
    return index


def ordered_bits(values):
    """Integers in the order of the floats, with -0.0 just below 0.0."""
    raw = bits(values)
    return torch.where(raw < 0, raw ^ INT32_MAX, raw)
