"""Faulty `lightning_indexer` kernels, model-written without sight of the generators."""

import numpy as np

from ._faults import plant, wide

CHUNK = 8192


def _f16(x):
    return x.astype(np.float16).astype(np.float64)


def _select(scores, count, fault):
    if fault == "radix_keys_reverse_negative_scores":
        bits = (scores + 0.0).astype(np.float32).view(np.uint32)
        scores = (bits ^ np.uint32(1 << 31)).astype(np.int64)
    order = np.argsort(-scores, kind="stable")
    if fault == "ties_at_the_cut_displace_better_scores":
        return np.flatnonzero(scores >= scores[order[:count][-1]])[:count]
    if fault == "chunks_nominate_twice_their_share" and len(scores) > CHUNK:
        chunks = -(-len(scores) // CHUNK)
        quota = -(-2 * count // chunks)
        nominees = [np.flatnonzero(order // CHUNK == c)[:quota] for c in range(chunks)]
        order = order[np.sort(np.concatenate(nominees))]
    return order[:count]


def control(
    query, q_scale, key, k_scale, weights, act_seq, block_table, topk_res, selected_count, fault=None, state=None
):
    tokens, block_size = len(query) // act_seq.size, key.shape[1]
    if fault == "key_scales_cached_by_address":
        k_scale = state.setdefault(k_scale.ctypes.data, k_scale.copy())
    gains = _f16(np.multiply(*wide(q_scale, weights)))
    if fault == "subnormal_head_gains_flush_to_zero":
        gains[np.abs(gains) < 2**-14] = 0

    topk_res[...] = -1
    for b, length in enumerate(act_seq.reshape(-1).tolist()):
        pages, slots = np.divmod(np.arange(length), block_size)
        where = block_table[b, pages], slots, 0
        keys, scales = wide(key[where], k_scale[where])
        for s in range(tokens):
            row, visible = b * tokens + s, length - (tokens - 1 - s)
            logits = np.maximum(keys[:visible] @ query[row].astype(np.float64).T, 0) / 2048
            if fault == "logits_round_ties_upward":
                logits *= 1 + 2**-30
            scores = scales[:visible] * (_f16(logits) * gains[row]).sum(1)
            best = _select(scores, selected_count, fault)
            if fault == "positions_wrap_at_16_bits":
                best = best.astype(np.uint16)
            topk_res[row, 0, : len(best)] = best


KERNELS = plant(
    control,
    "radix_keys_reverse_negative_scores",
    "ties_at_the_cut_displace_better_scores",
    "chunks_nominate_twice_their_share",
    "subnormal_head_gains_flush_to_zero",
    "logits_round_ties_upward",
    "positions_wrap_at_16_bits",
    stateful=["key_scales_cached_by_address"],
)
globals().update(KERNELS)
__all__ = list(KERNELS)
