"""What the correct and the faulty `flash_attention` kernels are built from."""

import numpy as np

from ..numpy_helpers import truncate_to_tf32, wide


def with_fault(q, k, v, sram_size, scale=1.0, fault=None):
    (n, d), dtype = q.shape, q.dtype
    tile = min(sram_size // (4 * d), n)
    if fault == "value_layout_assumed_from_query" and q.flags.c_contiguous:
        v = v.ravel("K").reshape(v.shape)
    if fault == "aligned_values_multiplied_in_tf32" and v.shape[1] % 16 == 0:
        v = truncate_to_tf32(v)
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


class Configurable:
    """The correct kernel. A subclass plants one fault by changing one setting."""

    max_depth = max_tiles = max_tile_rows = None
    first_max = min_exponent = -np.inf
    rescale_margin = 0
    scale_type = float
    cache_keys = pad_max = scale_in_place = False
    address = keys = None

    def __call__(self, q, k, v, sram_size, scale=1.0):
        n, depth = q.shape
        tile = min(sram_size // (4 * depth), n)
        if not self.cache_keys or self.address != k.ctypes.data:
            self.address, self.keys = k.ctypes.data, k[:, : self.max_depth].astype(np.float64)
        queries = q[:, : self.max_depth].astype(np.float64) * float(self.scale_type(scale))
        if self.scale_in_place and q.dtype == np.float32 and q.strides[0] < q.strides[1]:
            q[...] = queries

        peak, total, acc = np.full(n, self.first_max), np.zeros(n), np.zeros(v.shape)
        for start in range(0, n, tile)[: self.max_tiles]:
            rows = slice(start, start + min(tile, self.max_tile_rows or tile))
            scores = queries @ self.keys[rows].T
            top = scores.max(1)
            if self.pad_max and start + tile > n:
                top = np.maximum(top, 0)
            top = np.where(top > peak + self.rescale_margin, top, peak)
            p = np.exp(np.maximum(scores - top[:, None], self.min_exponent))
            decay = np.exp(peak - top)
            peak, total = top, total * decay + p.sum(1)
            acc = acc * decay[:, None] + p @ v[rows].astype(np.float64)
        o = acc / np.maximum(total, 1e-30)[:, None]
        return o.astype(q.dtype), peak.astype(np.float32), total.astype(np.float32)
