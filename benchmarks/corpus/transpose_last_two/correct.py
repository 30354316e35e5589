"""Correct `transpose_last_two` kernels, all model-written."""

from ..torch_helpers import bits, tiles
from .shared import allocate


def gather_along_output(x):
    y = allocate(x)
    source, target = bits(x).mT, bits(y)
    for tile in tiles(*y.shape):
        target[tile] = source[tile]
    return y


def staged_along_input(x):
    y = allocate(x)
    source, target = bits(x), bits(y)
    for batch, rows, columns in tiles(*x.shape):
        target[batch, columns, rows] = source[batch, rows, columns].clone().mT
    return y
