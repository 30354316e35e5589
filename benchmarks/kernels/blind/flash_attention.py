"""Faulty `flash_attention` kernels, model-written without sight of the generators."""

import numpy as np

from ._faults import plant, wide


def _tf32(x):
    return (x.astype(np.float32).view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)


def control(q, k, v, sram_size, scale=1.0, fault=None):
    (n, d), dtype = q.shape, q.dtype
    tile = min(sram_size // (4 * d), n)
    if fault == "value_layout_assumed_from_query" and q.flags.c_contiguous:
        v = v.ravel("K").reshape(v.shape)
    if fault == "aligned_values_multiplied_in_tf32" and v.shape[1] % 16 == 0:
        v = _tf32(v)
    q, k, v = wide(q, k, v)

    peak, total, acc = np.full(n, -np.inf), np.zeros(n), np.zeros(v.shape)
    end = max(n - 1, 1) if fault == "last_tile_of_one_row_is_dropped" and tile > 1 else n
    for start in range(0, end, tile):
        scores = scale * (q @ k[start : start + tile].T)
        top = scores.max(1)
        if fault == "maximum_taken_before_scaling" and scale < 0:
            top = scores.min(1)
        if fault == "zero_padding_enters_the_maximum" and start + tile > n:
            top = np.maximum(top, 0)
        slack = 2**-6 if fault == "small_rises_of_the_maximum_are_skipped" else 0
        top = np.where(top > peak + slack, top, peak)
        p, decay = np.exp(scores - top[:, None]), np.exp(peak - top)
        columns = 256 if fault == "rescales_only_256_value_columns" else None
        acc[:, :columns] *= decay[:, None]
        acc += p @ v[start : start + tile]
        peak, total = top, total * decay + p.sum(1)
    return (acc / total[:, None]).astype(dtype), peak.astype(np.float32), total.astype(np.float32)


KERNELS = plant(
    control,
    "value_layout_assumed_from_query",
    "aligned_values_multiplied_in_tf32",
    "last_tile_of_one_row_is_dropped",
    "maximum_taken_before_scaling",
    "zero_padding_enters_the_maximum",
    "small_rises_of_the_maximum_are_skipped",
    "rescales_only_256_value_columns",
)
globals().update(KERNELS)
__all__ = list(KERNELS)
