"""Kernels for `decode_attention`, model-written without sight of the generators."""

import math

import torch

from ..blind_third._shared import LEFTOVER, LOG2_E, row_tiles, tiles


def _largest(values):
    return values.abs().amax().item()


def _by_heads(q, k, v, lengths, body, read_block=1):
    """Run `body(queries, keys, values, dead)` on [sequence, KV head, ...] tiles, in float64 where float32 overflows.

    Keys past a length are zeroed. So are values, from the next multiple of `read_block` on.
    """
    out = torch.empty(q.shape, dtype=q.dtype)
    if out.numel() == 0:
        return out
    batch, capacity, kv_heads, dim = k.shape
    source, target = q.unflatten(1, (kv_heads, -1)), out.unflatten(1, (kv_heads, -1))
    for sequences, heads in tiles(batch, kv_heads, cost=capacity * dim):
        ends = lengths[sequences].long()[:, None, None, None]
        read = (ends + -ends % read_block).clamp(max=capacity)
        positions = torch.arange(int(read.max()))[:, None]
        window = (sequences, slice(len(positions)), heads)
        keys = k[window].transpose(1, 2).float().masked_fill(positions >= ends, 0)
        values = v[window].transpose(1, 2).float().masked_fill(positions >= read, 0)
        dead = (positions >= ends).mT
        key_size, value_size = _largest(keys), _largest(values)
        for members in row_tiles(source.shape[2], keys.shape[0] * keys.shape[1] * max(len(positions), dim)):
            queries = source[sequences, heads, members].float()
            usual = _largest(queries) < 1e12 and key_size < 1e12 and value_size < 1e12
            dtype = torch.float32 if usual else torch.float64
            target[sequences, heads, members] = body(queries.to(dtype), keys.to(dtype), values.to(dtype), dead)
    return out


def _plain(queries, keys, values, dead):
    scores = queries @ keys.mT / math.sqrt(keys.shape[3])
    return scores.masked_fill(dead, -math.inf).softmax(3) @ values


def _base(peak):
    return peak.masked_fill(peak == -math.inf, 0)


def materialized_scores(q, k, v, lengths):
    return _by_heads(q, k, v, lengths, _plain)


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

    return _by_heads(q, k, v, lengths, body)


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

    return _by_heads(q, k, v, lengths, body)


def unused_values_times_zero(q, k, v, lengths):
    """V is loaded in whole blocks, so NaN or inf past the length meets a 0 weight: Dao-AILab/flash-attention#2374."""
    return _by_heads(q, k, v, lengths, _plain, read_block=128)


def head_tile_crosses_group(q, k, v, lengths):
    """When G is above 16 and no multiple of it, tiles of 16 heads use the wrong KV head: FlashML-org/FreeToken#177."""
    out = materialized_scores(q, k, v, lengths)
    group = q.shape[1] // max(1, k.shape[2])
    if group > 16 and group % 16:
        span = 16 * -(-group // 16)
        for kv_head, start in enumerate(range(0, q.shape[1], span)):
            heads, own = slice(start, start + span), slice(kv_head, kv_head + 1)
            out[:, heads] = materialized_scores(q[:, heads], k[:, :, own], v[:, :, own], lengths)
    return out


def head_swizzle_assumes_square(q, k, v, lengths):
    """The block-to-head map uses G for KVH too, and skips heads when they differ: HazyResearch/HipKittens#22."""
    out = materialized_scores(q, k, v, lengths)
    if out.numel():
        group, block = q.shape[1] // k.shape[2], torch.arange(q.shape[1])
        out.index_fill_(1, block[~torch.isin(block, block % group * group + block // group)], LEFTOVER)
    return out


def raw_scores_in_float16(q, k, v, lengths):
    """Above D = 256, unscaled float16 scores are stored as float16 and overflow: microsoft/onnxruntime#28198."""
    if q.dtype != torch.float16 or q.shape[2] <= 256:
        return materialized_scores(q, k, v, lengths)

    def body(queries, keys, values, dead):
        scores = (queries @ keys.mT).half().to(values.dtype) / math.sqrt(keys.shape[3])
        return scores.masked_fill(dead, -math.inf).softmax(3) @ values

    return _by_heads(q, k, v, lengths, body)


def reduction_stops_at_16k(q, k, v, lengths):
    """The reduction over partitions covers 16384 positions and drops the rest: ROCm/vllm#22."""
    return materialized_scores(q, k[:, :16384], v[:, :16384], lengths)


def batch_on_a_short_grid_axis(q, k, v, lengths):
    """From 65536 sequences on, the launch fails unnoticed and nothing is written: SandAI-org/MagiAttention#40."""
    if len(q) > 65535:
        return torch.full(q.shape, LEFTOVER, dtype=q.dtype)
    return materialized_scores(q, k, v, lengths)


FAULTY = [
    unused_values_times_zero,
    head_tile_crosses_group,
    head_swizzle_assumes_square,
    raw_scores_in_float16,
    reduction_stops_at_16k,
    batch_on_a_short_grid_axis,
]
CORRECT = [materialized_scores, online_with_rounded_weights, split_kv]
