"""Faulty and correct per_token_quant_int8 kernels, model-written without sight of the generators."""

import torch

from ._shared import Pointer, next_power_of_2, row_tiles


def _divide(rows, peak):
    return torch.round(rows / (peak / 127))


def _run(x, quantise=_divide, floor=1e-10, reduced=None):
    T, H = x.shape
    reduced = x if reduced is None else reduced
    q, scale = torch.empty((T, H), dtype=torch.int8), torch.empty(T, dtype=torch.float32)
    for rows in row_tiles(T, H):
        peak = reduced[rows].float().abs().amax(1, keepdim=True).clamp(min=floor)
        scale[rows] = peak[:, 0] / 127
        q[rows] = quantise(x[rows].float(), peak).nan_to_num(0).clamp(-127, 127)
    return q, scale


def scale_without_floor(x):
    """The scale has no lower bound, so a row of zeros gets a scale of 0: ROCm/aiter#4288."""
    return _run(x, floor=0)


def masked_lanes_undefined(x):
    """Lanes that pad the row to a power of two enter the maximum with undefined values: ROCm/aiter#4291."""
    return _run(x, reduced=Pointer(x, shape=(x.shape[0], next_power_of_2(x.shape[1]))))


def truncating_cast(x):
    """The cast to int8 truncates where it should round: ROCm/aiter#4637."""
    return _run(x, lambda rows, peak: torch.trunc(rows / (peak / 127)))


def divisor_in_input_dtype(x):
    """The scale is cast to the input dtype to divide, and underflows for small rows: Comfy-Org/comfy-kitchen#60."""

    def quantise(rows, peak):
        divisor = (peak / 127).to(x.dtype).float()
        return torch.round(rows / divisor.masked_fill(divisor == 0, torch.finfo(x.dtype).tiny))

    return _run(x, quantise)


def divide_to_even(x):
    """Divide by the scale, and round ties to even."""
    return _run(x)


def multiply_by_inverse(x):
    """Multiply by 127 / peak, and round ties to even."""
    return _run(x, lambda rows, peak: torch.round(rows * (127 / peak)))


def ties_away_from_zero(x):
    """Multiply by the reciprocal of the scale, and round as roundf does."""

    def quantise(rows, peak):
        scaled = rows * (peak / 127).reciprocal()
        whole = torch.trunc(scaled)
        return whole + torch.sign(scaled) * ((scaled - whole).abs() >= 0.5)

    return _run(x, quantise)


FAULTY = [scale_without_floor, masked_lanes_undefined, truncating_cast, divisor_in_input_dtype]
CORRECT = [divide_to_even, multiply_by_inverse, ties_away_from_zero]
