"""Correct `decode_attention` kernels, all model-written."""

import math

import torch

from ..torch_helpers import LOG2_E
from .shared import by_heads, plain


def _base(peak):
    return peak.masked_fill(peak == -math.inf, 0)


def materialized_scores(q, k, v, lengths):
    return by_heads(q, k, v, lengths, plain)


def online_with_rounded_weights(q, k, v, lengths):
    def body(queries, keys, values, dead):
        factor = LOG2_E / math.sqrt(keys.shape[3])
        peak = torch.full_like(queries[..., :1], -math.inf)
        total, mixed = torch.zeros_like(peak), torch.zeros_like(queries)
        step = max(128, keys.shape[2] // 32)
        for start in range(0, keys.shape[2], step):
            span = slice(start, start + step)
            scores = (queries @ keys[:, :, span].mT).masked_fill(dead[..., span], -math.inf)
            raised = torch.maximum(peak, scores.amax(3, keepdim=True))
            rescale = ((peak - _base(raised)) * factor).exp2()
            weights = ((scores - _base(raised)) * factor).exp2() * 32768  # Keeps small weights within float16.
            total = total * rescale + weights.sum(3, keepdim=True)
            if weights.dtype == torch.float32:
                weights = weights.to(q.dtype).float()
            mixed = mixed * rescale + weights @ values[:, :, span]
            peak = raised
        return mixed * total.reciprocal()

    return by_heads(q, k, v, lengths, body)


def split_kv(q, k, v, lengths):
    def body(queries, keys, values, dead):
        scores = ((queries * keys.shape[3] ** -0.5) @ keys.mT).masked_fill(dead, -math.inf)
        step = max(16, -(-keys.shape[2] // 8))
        peak = scores.amax(3, keepdim=True)
        total, mixed = torch.zeros_like(peak), torch.zeros_like(queries)
        for part, part_values in zip(scores.split(step, 3), values.split(step, 2), strict=True):
            local = part.amax(3, keepdim=True)
            weights = (part - _base(local)).exp()
            mass = weights.sum(3, keepdim=True)
            share = mass * (local - peak).exp()
            mixed += share * (weights @ part_values / mass.clamp(min=1))
            total += share
        return mixed / total

    return by_heads(q, k, v, lengths, body)
