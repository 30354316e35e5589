"""Faulty `group_norm` kernels, all model-written. Each has one fault."""

import torch

from ..torch_helpers import indices, next_power_of_2
from .correct import corrected_two_pass
from .shared import by_groups, centre


def padding_lanes_reach_next_group(x, weight, bias, groups, eps):
    """When D is no power of two, the statistics take in channels of the next group: flagos-ai/FlagGems#4984."""
    depth = x.shape[1] // groups

    def normalize(rows, tile):
        channels = indices(tile[1])[:, None] * depth + torch.arange(next_power_of_2(depth))
        live = (channels < x.shape[1])[..., None]
        seen = x[tile[0]][:, channels.clamp(max=x.shape[1] - 1)].float().masked_fill(~live, 0)
        mean = seen.sum((2, 3), keepdim=True) / rows.shape[1]
        variance = (seen - mean).masked_fill(~live, 0).square().sum((2, 3)) / rows.shape[1]
        return (rows - mean.reshape(-1, 1)) * (variance.reshape(-1, 1) + eps).rsqrt()

    return by_groups(x, weight, bias, groups, normalize)


def statistics_over_padded_length(x, weight, bias, groups, eps):
    """The mean and the variance count the zeros that pad L to a multiple of 32: tenstorrent/tt-metal#50682."""

    def normalize(rows, _):
        count = rows.shape[1] // x.shape[2] * (x.shape[2] + -x.shape[2] % 32)
        mean = rows.sum(1, keepdim=True) / count
        squares = (rows - mean).square().sum(1, keepdim=True) + (count - rows.shape[1]) * mean.square()
        return (rows - mean) * (squares / count + eps).rsqrt()

    return by_groups(x, weight, bias, groups, normalize)


def padding_centred_into_variance(x, weight, bias, groups, eps):
    """Each lane that pads the group to a power of two adds mean^2 to the squares: triton-lang/triton#9838."""

    def normalize(rows, _):
        count = rows.shape[1]
        mean = rows.mean(1, keepdim=True)
        squares = (rows - mean).square().sum(1, keepdim=True) + (next_power_of_2(count) - count) * mean.square()
        return (rows - mean) * (squares / count + eps).rsqrt()

    return by_groups(x, weight, bias, groups, normalize)


def one_pass_variance(x, weight, bias, groups, eps):
    """E[x^2] - E[x]^2 cancels when the spread is small beside the mean: pytorch/pytorch#40302."""

    def normalize(rows, _):
        mean = rows.mean(1, keepdim=True)
        return (rows - mean) * ((rows.square().mean(1, keepdim=True) - mean.square()).clamp(min=0) + eps).rsqrt()

    return by_groups(x, weight, bias, groups, normalize)


def squares_in_float16(x, weight, bias, groups, eps):
    """Only the sum is widened, so a float16 deviation above 256 squares to inf: neuroneural/brainchop-cli#56."""
    if x.dtype != torch.float16:
        return corrected_two_pass(x, weight, bias, groups, eps)

    def normalize(rows, _):
        centred = centre(rows)
        return centred * (centred.square().half().float().mean(1, keepdim=True) + eps).rsqrt()

    return by_groups(x, weight, bias, groups, normalize)


def variance_overflows_float32(x, weight, bias, groups, eps):
    """Deviations near 1e30 square to inf in float32, and the group normalizes to 0: pytorch/pytorch#178123."""

    def normalize(rows, _):
        centred = centre(rows)
        return centred * (centred.square().mean(1, keepdim=True) + eps).rsqrt()

    return by_groups(x, weight, bias, groups, normalize)
