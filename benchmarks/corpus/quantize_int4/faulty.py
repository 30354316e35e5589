"""Faulty `quantize_int4` kernels, all model-written. Each has one fault."""

import torch

from .shared import levels_of, pack, peak, row_scales


def floor_applied_to_scale(weight):
    """Applies the 1e-6 floor after the division by 7."""
    scales = (peak(weight) / 7).clamp(min=1e-6)
    return pack(levels_of(weight, scales)), scales


def low_half_borrows(weight):
    """Packs by signed addition, so a negative low half takes one from the high half."""
    scales = row_scales(weight)
    levels = levels_of(weight, scales)
    return ((levels[:, 0::2] + 16 * levels[:, 1::2]) & 255).to(torch.uint8), scales


def peak_misses_last_tile(weight):
    """Searches rows wider than 64 for their peak in whole tiles of 64 only."""
    width = weight.shape[1]
    scales = row_scales(weight[:, : max(width - width % 64, 64)])
    return pack(levels_of(weight, scales)), scales


def quotient_in_bfloat16(weight):
    """Stages the quotient in bfloat16, so a value near a midpoint can round the wrong way."""
    scales = row_scales(weight)
    quotient = (weight.float() / scales[:, None]).bfloat16()
    return pack(quotient.round().int()), scales
