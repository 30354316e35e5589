"""What the correct and the faulty `batch_matmul` kernels are built from."""

import numpy as np

from ..numpy_helpers import overrun, wide

TILE = 64
_scheduler = np.random.default_rng(0)


def with_fault(x1, x2, fault=None):
    a, b = wide(x1, x2)
    depth = a.shape[2]
    if fault == "split_k_drops_the_remainder" and depth >= 4096:
        a[..., depth // 8 * 8 :] = 0
    y = a @ b
    if fault == "double_buffer_overwritten_early" and depth >= 3 * TILE and _scheduler.random() < 0.05:
        # The first row of the third tile lands while the first tile is still in use.
        y[-1, :TILE, :TILE] += np.outer(a[-1, :TILE, 0], b[-1, 2 * TILE, :TILE] - b[-1, 0, :TILE])
    if fault == "vector_tail_read_and_multiplied_by_zero" and x1.flags.c_contiguous:
        tail = -depth % 4
        beyond = np.arange(depth, x1.size + 1, depth)[:, None] + np.arange(tail)
        y += (overrun(x1, tail)[beyond].astype(np.float64) * 0).sum(1).reshape(len(y), -1, 1)
    return y.astype(x1.dtype)
