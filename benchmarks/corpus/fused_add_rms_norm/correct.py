"""Correct `fused_add_rms_norm` kernels, all model-written."""

import torch

from ..torch_helpers import lane_sum, row_tiles, shrink
from .shared import row_mean_square


def unrounded_sum(x, residual, weight, eps):
    """Keep the sum in float32, reduce it over 256 lanes, and round once."""
    for rows in row_tiles(*x.shape):
        s = x[rows].float() + residual[rows].float()
        residual[rows] = s
        s, floor = shrink(s, eps)
        x[rows] = s * torch.rsqrt(lane_sum(s * s, 256)[:, None] / x.shape[1] + floor) * weight.float()


def rounded_before_weight(x, residual, weight, eps):
    """Normalise the stored sum, and round to the input dtype before the weight is applied."""
    for rows in row_tiles(*x.shape):
        residual[rows] = x[rows] + residual[rows]
        s, floor = shrink(residual[rows].float(), eps)
        x[rows] = (s * torch.rsqrt(row_mean_square(s) + floor)).to(x.dtype) * weight


def double_accumulator(x, residual, weight, eps):
    """Accumulate the squares in float64, as CPU kernels do, and divide by the root."""
    for rows in row_tiles(*x.shape):
        s = x[rows].float() + residual[rows].float()
        residual[rows] = s
        x[rows] = s / torch.sqrt(row_mean_square(s.double()) + eps).float() * weight.float()
