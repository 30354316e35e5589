"""Faulty `flash_attention` kernels, model-written without sight of the generators."""

import numpy as np

__all__ = [
    "DepthPast256Ignored",
    "ExponentClampedAtMinus12",
    "KeysCachedByAddress",
    "LazyRescaleReturnsStaleMax",
    "LoopCoversOnly256Tiles",
    "MaxStartsAtFloat16Min",
    "ScalePassedAsFloat16",
    "TailPaddingEntersMax",
    "TileRowsPast256Skipped",
    "TransposedFloat32QueryScaledInPlace",
]


class Kernel:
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


control = Kernel


class DepthPast256Ignored(Kernel):
    max_depth = 256


class ExponentClampedAtMinus12(Kernel):
    min_exponent = -12


class KeysCachedByAddress(Kernel):
    cache_keys = True


class LazyRescaleReturnsStaleMax(Kernel):
    rescale_margin = 2**-6


class LoopCoversOnly256Tiles(Kernel):
    max_tiles = 256


class MaxStartsAtFloat16Min(Kernel):
    first_max = -65504.0


class ScalePassedAsFloat16(Kernel):
    scale_type = np.float16


class TailPaddingEntersMax(Kernel):
    pad_max = True


class TileRowsPast256Skipped(Kernel):
    max_tile_rows = 256


class TransposedFloat32QueryScaledInPlace(Kernel):
    scale_in_place = True
