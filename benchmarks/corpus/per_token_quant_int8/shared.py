"""What the correct and the faulty `per_token_quant_int8` kernels are built from."""

import torch

from ..torch_helpers import row_tiles


def _divide(rows, peak):
    return torch.round(rows / (peak / 127))


def run(x, quantise=_divide, floor=1e-10, reduced=None):
    T, H = x.shape
    reduced = x if reduced is None else reduced
    q, scale = torch.empty((T, H), dtype=torch.int8), torch.empty(T, dtype=torch.float32)
    for rows in row_tiles(T, H):
        peak = reduced[rows].float().abs().amax(1, keepdim=True).clamp(min=floor)
        scale[rows] = peak[:, 0] / 127
        q[rows] = quantise(x[rows].float(), peak).nan_to_num(0).clamp(-127, 127)
    return q, scale
