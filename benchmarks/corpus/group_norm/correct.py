"""Correct `group_norm` kernels, all model-written."""

import torch

from ..torch_helpers import blocks, lane_sum, shrink, tree_sum
from .shared import by_groups, centre


def corrected_two_pass(x, weight, bias, groups, eps):
    def normalize(rows, _):
        rows, floor = shrink(rows, eps)
        centred = centre(rows)
        return centred / (centred.square().mean(1, keepdim=True) + floor).sqrt()

    return by_groups(x, weight, bias, groups, normalize)


def merged_welford_blocks(x, weight, bias, groups, eps):
    def normalize(rows, _):
        rows, floor = shrink(rows, eps)
        rows = rows - rows[:, :1]
        count = rows.shape[1]
        parts, live = blocks(rows, min(64, count)), blocks(torch.ones(count), min(64, count))
        sizes = live.sum(1)
        means = parts.sum(2) / sizes
        squares = ((parts - means[..., None]) * live).square().sum(2)
        mean = tree_sum(means * sizes)[:, None] / count
        variance = tree_sum(squares + sizes * (means - mean).square())[:, None] / count
        return (rows - mean) * (variance + floor).rsqrt()

    return by_groups(x, weight, bias, groups, normalize)


def pivoted_lanes(x, weight, bias, groups, eps):
    def normalize(rows, _):
        rows, floor = shrink(rows, eps)
        rows = rows - rows[:, -1:]
        lanes, share = min(128, rows.shape[1]), 1 / rows.shape[1]
        centred = rows - lane_sum(rows, lanes)[:, None] * share
        return centred * (lane_sum(centred * centred, lanes)[:, None] * share + floor).sqrt().reciprocal()

    return by_groups(x, weight, bias, groups, normalize)
