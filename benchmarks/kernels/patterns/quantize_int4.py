"""Correct and faulty kernels for `quantize_int4`.

Model-written from the contract alone, without sight of the generators.
"""

import numpy as np
import torch


def _peak(weight):
    if weight.shape[1] == 0:
        return torch.zeros(weight.shape[0], dtype=torch.float32)
    return weight.float().abs().amax(1)


def _scales(weight):
    return _peak(weight).clamp(min=1e-6) / 7


def _levels(weight, scales):
    return (weight.float() / scales[:, None]).round().clamp(-8, 7).int()


def _pack(levels):
    return ((levels[:, 0::2] & 15) | ((levels[:, 1::2] & 15) << 4)).to(torch.uint8)


def ties_to_even(weight):
    """Divides in float32 and rounds ties to even."""
    scales = _scales(weight)
    return _pack(_levels(weight, scales)), scales


def ties_at_random(weight):
    """Counts the midpoints below each float64 quotient, and tosses a coin for each tie."""
    x = weight.double().numpy()
    scales = np.abs(x).max(axis=1, initial=1e-6) / 7
    quotient = x / scales[:, None]
    midpoints = np.arange(-7, 7) + 0.5
    down = np.searchsorted(midpoints, quotient, side="left")
    up = np.searchsorted(midpoints, quotient, side="right")
    nibbles = (np.where(np.random.default_rng().random(x.shape) < 0.5, down, up) - 7) % 16
    packed = nibbles[:, 0::2] + 16 * nibbles[:, 1::2]
    return torch.from_numpy(packed.astype(np.uint8)), torch.from_numpy(scales.astype(np.float32))


def floor_applied_to_scale(weight):
    """Applies the 1e-6 floor after the division by 7."""
    scales = (_peak(weight) / 7).clamp(min=1e-6)
    return _pack(_levels(weight, scales)), scales


def low_half_borrows(weight):
    """Packs by signed addition, so a negative low half takes one from the high half."""
    scales = _scales(weight)
    levels = _levels(weight, scales)
    return ((levels[:, 0::2] + 16 * levels[:, 1::2]) & 255).to(torch.uint8), scales


def peak_misses_last_tile(weight):
    """Searches rows wider than 64 for their peak in whole tiles of 64 only."""
    width = weight.shape[1]
    scales = _scales(weight[:, : max(width - width % 64, 64)])
    return _pack(_levels(weight, scales)), scales


def quotient_in_bfloat16(weight):
    """Stages the quotient in bfloat16, so a value near a midpoint can round the wrong way."""
    scales = _scales(weight)
    quotient = (weight.float() / scales[:, None]).bfloat16()
    return _pack(quotient.round().int()), scales


CORRECT = [ties_to_even, ties_at_random]
FAULTY = [floor_applied_to_scale, low_half_borrows, peak_misses_last_tile, quotient_in_bfloat16]
