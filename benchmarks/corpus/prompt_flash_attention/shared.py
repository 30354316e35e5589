"""What the correct and the faulty `prompt_flash_attention` kernels are built from."""

import numpy as np

from ..numpy_helpers import softmax, wide

TILE = 64


def _hide_tiles_with_masked_corners(mask):
    def ends(size):
        first = np.arange(size) // TILE * TILE
        return first, np.minimum(first + TILE, size) - 1

    rows, columns = ends(mask.shape[1]), ends(mask.shape[2])
    hidden = np.all([mask[:, i][:, :, j] for i in rows for j in columns], axis=0)
    whole = np.outer(rows[1] - rows[0] == TILE - 1, columns[1] - columns[0] == TILE - 1)
    return mask | (hidden & whole)


def with_fault(
    query,
    key,
    value,
    atten_mask=None,
    quant_scale2=None,
    quant_offset2=None,
    *,
    num_heads,
    num_key_value_heads,
    scale_value,
    fault=None,
):
    batch, size = len(query), query.shape[2] // num_heads
    q, k, v = (
        x.reshape(batch, x.shape[1], num_key_value_heads, -1, size).transpose(0, 2, 3, 1, 4)
        for x in wide(query, key, value)
    )
    scores = scale_value * (q @ k.swapaxes(-1, -2))
    if atten_mask is not None:
        if fault == "full_tile_skipped_when_corners_are_masked":
            atten_mask = _hide_tiles_with_masked_corners(atten_mask)
        hidden = scores - 1e4 if fault == "mask_subtracts_10000" else -np.inf
        scores = np.where(atten_mask[:, None, None], hidden, scores)
    out = (softmax(scores) @ v).transpose(0, 3, 1, 2, 4).reshape(query.shape)
    if quant_scale2 is None:
        return out.astype(query.dtype)

    out = out * quant_scale2.item() + (0 if quant_offset2 is None else quant_offset2.item())
    out = np.rint(out)
    if fault == "quantiser_wraps_at_16_bits_before_saturating":
        out = out.astype(np.int64).astype(np.int16)
    return np.clip(out, -128, 127).astype(np.int8)
