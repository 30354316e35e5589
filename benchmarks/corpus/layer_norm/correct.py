"""Correct `layer_norm` kernels, all model-written."""

import torch

from ..torch_helpers import lane_sum, next_power_of_2, pad_to, shrink
from .shared import run, two_pass


def corrected_two_pass(x, weight, bias, eps):
    """Reduce over 128 lanes in float32, and take the rounding error of the mean out in a second pass."""

    def normalise(rows, eps):
        H = max(1, rows.shape[1])
        rows, floor = shrink(rows, eps)
        centred = rows - lane_sum(rows, 128)[:, None] / H
        centred = centred - lane_sum(centred, 128)[:, None] / H
        return centred * torch.rsqrt(lane_sum(centred * centred, 128)[:, None] / H + floor)

    return run(x, weight, bias, eps, normalise)


def welford_tree(x, weight, bias, eps):
    """Merge Welford states (count, mean, M2) pairwise in float32."""

    def normalise(rows, eps):
        H = rows.shape[1]
        rows, floor = shrink(rows, eps)
        mean = pad_to(rows, next_power_of_2(H))
        count, m2 = pad_to(torch.ones(1, H), mean.shape[1]), torch.zeros_like(mean)
        while mean.shape[1] > 1:
            (na, nb), (ma, mb), (qa, qb) = count.chunk(2, 1), mean.chunk(2, 1), m2.chunk(2, 1)
            count, delta = na + nb, mb - ma
            share = nb / count.clamp(min=1)
            mean, m2 = ma + delta * share, qa + qb + delta * share * delta * na
        return (rows - mean) * torch.sqrt(m2 / count + floor).reciprocal()

    return run(x, weight, bias, eps, normalise)


def double_statistics(x, weight, bias, eps):
    """Normalise in float64, and apply the weight and the bias in float32."""
    return run(x, weight, bias, eps, lambda rows, eps: two_pass(rows.double(), eps).float())
