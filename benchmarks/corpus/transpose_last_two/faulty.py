"""Faulty `transpose_last_two` kernels, all model-written. Each has one fault."""

import torch

from ..torch_helpers import LEFTOVER, bits
from .correct import gather_along_output
from .shared import allocate


def float32_through_tf32(x):
    """Float32 passes through registers that keep 10 bits of mantissa: tenstorrent/tt-metal#33037."""
    y = gather_along_output(x)
    if x.dtype == torch.float32:
        bits(y).bitwise_and_(-(1 << 13))
    return y


def too_many_row_tiles(x):
    """Beyond 65535 tiles of 16 rows, the launch fails unnoticed and nothing is written: opencv/opencv#26314."""
    return allocate(x).fill_(LEFTOVER) if x.shape[1] > 65535 * 16 else gather_along_output(x)
