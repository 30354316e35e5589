"""What the correct and the faulty `scaled_masked_softmax` kernels are built from."""

import math

import torch

from ..torch_helpers import row_tiles


def by_rows(x, mask, body):
    y = torch.empty(x.shape, dtype=x.dtype)
    for rows in row_tiles(*x.shape):
        y[rows] = body(x[rows].float(), mask[rows])
    return y


def hide(values, masked):
    return values.masked_fill(masked, -math.inf)


def gap(values, peak, scale):
    """`(values - peak) * scale`, halved on the way so that the difference cannot overflow."""
    return (values * 0.5 - peak * 0.5) * (2 * scale)


def shifted_scores(values, masked, scale):
    values = hide(values, masked)
    return gap(values, values.amax(1, keepdim=True), scale)


def split(values, width):
    return torch.nn.functional.pad(values, (0, -values.shape[1] % width), value=-math.inf).unflatten(1, (-1, width))
