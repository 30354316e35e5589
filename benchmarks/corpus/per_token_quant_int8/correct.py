"""Correct `per_token_quant_int8` kernels, all model-written."""

import torch

from .shared import run


def divide_to_even(x):
    """Divide by the scale, and round ties to even."""
    return run(x)


def multiply_by_inverse(x):
    """Multiply by 127 / peak, and round ties to even."""
    return run(x, lambda rows, peak: torch.round(rows * (127 / peak)))


def ties_away_from_zero(x):
    """Multiply by the reciprocal of the scale, and round as roundf does."""

    def quantise(rows, peak):
        scaled = rows * (peak / 127).reciprocal()
        whole = torch.trunc(scaled)
        return whole + torch.sign(scaled) * ((scaled - whole).abs() >= 0.5)

    return run(x, quantise)
