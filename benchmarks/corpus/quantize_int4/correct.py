"""Correct `quantize_int4` kernels, all model-written."""

import numpy as np
import torch

from .shared import levels_of, pack, row_scales


def ties_to_even(weight):
    """Divides in float32 and rounds ties to even."""
    scales = row_scales(weight)
    return pack(levels_of(weight, scales)), scales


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
