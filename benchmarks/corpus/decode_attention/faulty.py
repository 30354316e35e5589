"""Faulty `decode_attention` kernels, all model-written. Each has one fault."""

import math

import torch

from ..torch_helpers import LEFTOVER
from .correct import materialized_scores
from .shared import by_heads, plain


def unused_values_times_zero(q, k, v, lengths):
    """V is loaded in whole blocks, so NaN or inf past the length meets a 0 weight: Dao-AILab/flash-attention#2374."""
    return by_heads(q, k, v, lengths, plain, read_block=128)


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

    return by_heads(q, k, v, lengths, body)


def reduction_stops_at_16k(q, k, v, lengths):
    """The reduction over partitions covers 16384 positions and drops the rest: ROCm/vllm#22."""
    return materialized_scores(q, k[:, :16384], v[:, :16384], lengths)


def batch_on_a_short_grid_axis(q, k, v, lengths):
    """From 65536 sequences on, the launch fails unnoticed and nothing is written: SandAI-org/MagiAttention#40."""
    if len(q) > 65535:
        return torch.full(q.shape, LEFTOVER, dtype=q.dtype)
    return materialized_scores(q, k, v, lengths)
