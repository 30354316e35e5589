"""What the correct and the faulty `int8_scaled_mm` kernels are built from."""

import torch

from ..torch_helpers import row_tiles

EXACT_DEPTH = 1024  # This many int8 products sum to at most 2^24, which float32 holds exactly.


def tiled(a, b, a_scales, b_scales, bias, product, epilogue, depth=EXACT_DEPTH):
    """Sum `product` over slabs of K exactly, then scale by `epilogue`: in float64 if a scale is extreme."""
    (height, inner), width = a.shape, b.shape[1]
    y = torch.empty((height, width), dtype=torch.float32)
    slab = max(1, min(inner, depth))
    for columns in row_tiles(width, slab):
        span = columns.stop - columns.start
        for rows in row_tiles(height, max(slab, span)):
            sums = torch.zeros((rows.stop - rows.start, span), dtype=torch.float64)
            for start in range(0, inner, slab):
                sums += product(a[rows, start : start + slab], b[start : start + slab, columns])
            left, right = a_scales[rows, None], b_scales[columns]
            usual = all(((size > 1e-12) & (size < 1e12)).all() for size in (left.abs(), right.abs()))
            dtype = torch.float32 if usual else torch.float64
            scaled = epilogue(sums.to(dtype), left.to(dtype), right.to(dtype))
            y[rows, columns] = scaled if bias is None else scaled + bias[columns]
    return y


def rows_first(sums, left, right):
    return sums * left * right
