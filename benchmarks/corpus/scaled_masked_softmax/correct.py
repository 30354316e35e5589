"""Correct `scaled_masked_softmax` kernels, all model-written."""

import math

import torch

from ..torch_helpers import LOG2_E, flush, lane_sum, tree_sum
from .shared import by_rows, gap, hide, shifted_scores, split


def three_pass(x, mask, scale):
    def body(values, masked):
        weights = shifted_scores(values, masked, scale).exp()
        return weights / weights.sum(1, keepdim=True)

    return by_rows(x, mask, body)


def scale_first_exp2_flushed(x, mask, scale):
    def body(values, masked):
        scores = hide(values * (scale * LOG2_E), masked)
        peak = scores.amax(1, keepdim=True)
        scores = torch.where(peak.abs() < 128, scores - peak, shifted_scores(values, masked, scale * LOG2_E))
        weights = flush(scores.exp2())
        return flush(weights * lane_sum(weights, 128).reciprocal()[:, None])

    return by_rows(x, mask, body)


def merged_block_statistics(x, mask, scale):
    def body(values, masked):
        parts = split(hide(values, masked), min(256, values.shape[1]))
        local = parts.amax(2, keepdim=True)
        weights = gap(parts, local.masked_fill(local == -math.inf, 0), scale).exp()
        rescale = gap(local, local.amax(1, keepdim=True), scale).exp()
        total = tree_sum(weights.sum(2) * rescale[..., 0])
        return (weights * (rescale / total[:, None, None])).flatten(1)[:, : values.shape[1]]

    return by_rows(x, mask, body)
