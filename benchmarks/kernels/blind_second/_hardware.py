"""Imitations of what accelerators do to numbers and to memory."""

import numpy as np
from numpy.lib.stride_tricks import as_strided


def truncate_to_tf32(x):
    """Keep ten of a float32's mantissa bits, as a tensor core does."""
    return (x.astype(np.float32).view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)


def round_up(n, multiple):
    return -(-n // multiple) * multiple


def overhang(x, lanes):
    """The memory past a dense tensor's end that its last vector of `lanes` elements covers."""
    return as_strided(x, (round_up(x.size, lanes),), (x.itemsize,))[x.size :]
