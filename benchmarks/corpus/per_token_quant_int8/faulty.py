"""Faulty `per_token_quant_int8` kernels, all model-written. Each has one fault."""

import torch

from ..torch_helpers import Pointer, next_power_of_2
from .shared import run


def scale_without_floor(x):
    """The scale has no lower bound, so a row of zeros gets a scale of 0: ROCm/aiter#4288."""
    return run(x, floor=0)


def masked_lanes_undefined(x):
    """Lanes that pad the row to a power of two enter the maximum with undefined values: ROCm/aiter#4291."""
    return run(x, reduced=Pointer(x, shape=(x.shape[0], next_power_of_2(x.shape[1]))))


def truncating_cast(x):
    """The cast to int8 truncates where it should round: ROCm/aiter#4637."""
    return run(x, lambda rows, peak: torch.trunc(rows / (peak / 127)))


def divisor_in_input_dtype(x):
    """The scale is cast to the input dtype to divide, and underflows for small rows: Comfy-Org/comfy-kitchen#60."""

    def quantise(rows, peak):
        divisor = (peak / 127).to(x.dtype).float()
        return torch.round(rows / divisor.masked_fill(divisor == 0, torch.finfo(x.dtype).tiny))

    return run(x, quantise)
