"""Kernels for `transpose_last_two`, model-written without sight of the generators."""

import torch

from ..blind_third._shared import LEFTOVER, bits, tiles


def _allocate(x):
    return torch.empty((x.shape[0], x.shape[2], x.shape[1]), dtype=x.dtype)


def gather_along_output(x):
    y = _allocate(x)
    source, target = bits(x).mT, bits(y)
    for tile in tiles(*y.shape):
        target[tile] = source[tile]
    return y


def staged_along_input(x):
    y = _allocate(x)
    source, target = bits(x), bits(y)
    for batch, rows, columns in tiles(*x.shape):
        target[batch, columns, rows] = source[batch, rows, columns].clone().mT
    return y


def float32_through_tf32(x):
    """Float32 passes through registers that keep 10 bits of mantissa: tenstorrent/tt-metal#33037."""
    y = gather_along_output(x)
    if x.dtype == torch.float32:
        bits(y).bitwise_and_(-(1 << 13))
    return y


def too_many_row_tiles(x):
    """Beyond 65535 tiles of 16 rows, the launch fails unnoticed and nothing is written: opencv/opencv#26314."""
    return _allocate(x).fill_(LEFTOVER) if x.shape[1] > 65535 * 16 else gather_along_output(x)


FAULTY = [float32_through_tf32, too_many_row_tiles]
CORRECT = [gather_along_output, staged_along_input]
