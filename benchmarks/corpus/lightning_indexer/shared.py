"""What the correct and the faulty `lightning_indexer` kernels are built from."""

import numpy as np

from ..numpy_helpers import round_up, wide

TILE = 2048
CHUNK = 8192


def to_half(array):
    return array.astype(np.float16).astype(np.float32)


def rounded_terms(dots):
    return to_half(np.maximum(dots, 0) / 2048)


def weighted_sum(factors, terms, k_scale, wide=np.float32):
    """From `[S1, N1]`, `[S1, N1, positions]` and `[positions]` to `[S1, positions]`."""
    return (factors[:, None].astype(wide) @ terms.astype(wide))[:, 0] * k_scale


def by_sorting(scores, count):
    """Best first, and the earlier position wins a tie."""
    return np.argsort(-scores, kind="stable")[:count]


def index(
    query,
    q_scale,
    key,
    k_scale,
    weights,
    act_seq,
    block_table,
    topk_res,
    selected_count,
    *,
    activate=rounded_terms,
    combine=weighted_sum,
    select=by_sorting,
    causal=True,
    pad=True,
):
    """`select` gets the scores that one token can see, and how many of them to choose."""
    factors = to_half(q_scale.astype(np.float32) * weights.astype(np.float32))
    tokens = len(query) // len(act_seq)
    if pad:
        topk_res[...] = -1
    for sequence, length in enumerate(act_seq.tolist()):
        rows = slice(sequence * tokens, (sequence + 1) * tokens)
        queries, parts = query[rows].astype(np.float32), []
        for start in range(0, length, TILE):
            columns, slots = np.divmod(np.arange(start, min(start + TILE, length)), key.shape[1])
            places = block_table[sequence, columns], slots, 0
            dots = queries @ key[places].astype(np.float32).T  # exact for D up to 1,024
            parts.append(combine(factors[rows], activate(dots), k_scale[places].astype(np.float32)))
        for token, scores in enumerate(np.concatenate(parts, axis=1)):
            visible = length - (tokens - 1 - token) * causal
            chosen = select(scores[:visible], min(selected_count, visible))
            topk_res[rows.start + token, 0, : len(chosen)] = chosen


def f16(x):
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


def with_fault(
    query, q_scale, key, k_scale, weights, act_seq, block_table, topk_res, selected_count, fault=None, state=None
):
    tokens, block_size = len(query) // act_seq.size, key.shape[1]
    if fault == "key_scales_cached_by_address":
        k_scale = state.setdefault(k_scale.ctypes.data, k_scale.copy())
    gains = f16(np.multiply(*wide(q_scale, weights)))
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
            scores = scales[:visible] * (f16(logits) * gains[row]).sum(1)
            best = _select(scores, selected_count, fault)
            if fault == "positions_wrap_at_16_bits":
                best = best.astype(np.uint16)
            topk_res[row, 0, : len(best)] = best


class Configurable:
    """The correct kernel. A subclass plants one fault by changing one setting."""

    max_heads = max_candidates = None
    max_dot = max_padding = np.inf
    min_key = -128
    min_weight = 0
    position_dtype = np.int32
    score_dtype = np.float64
    mask_last_block_only = keep_scales = False
    scales = None

    def __call__(self, query, q_scale, key, k_scale, weights, act_seq, block_table, topk_res, selected_count):
        size, tokens = key.shape[1], len(query) // len(act_seq)
        if self.scales is None or not self.keep_scales:
            self.scales = k_scale.copy()
        gates = f16(q_scale.astype(np.float64) * weights)[:, : self.max_heads]
        gates[np.abs(gates) < self.min_weight] = 0
        for b, length in enumerate(act_seq.tolist()):
            page, slot = np.divmod(np.arange(length), size)
            where = block_table[b, page], slot, 0
            keys = np.maximum(key[where], self.min_key).astype(np.float64)
            for s in range(tokens):
                row, visible = b * tokens + s, length - (tokens - 1 - s)
                if self.mask_last_block_only:
                    visible = max(visible, round_up(length, size) - size)
                dots = query[row, : self.max_heads].astype(np.float64) @ keys[:visible].T
                scores = gates[row] @ f16(np.clip(dots, 0, self.max_dot) / 2048)
                best = self.rank(scores * self.scales[where][:visible])[:selected_count]
                end = min(selected_count, len(best) + self.max_padding)
                topk_res[row, 0, : len(best)] = best.astype(self.position_dtype)
                topk_res[row, 0, len(best) : end] = -1

    def rank(self, scores):
        costs = -scores.astype(self.score_dtype)
        chunks = [
            start + np.argsort(costs[start : start + CHUNK], kind="stable")[: self.max_candidates]
            for start in range(0, len(costs), CHUNK)
        ]
        if len(chunks) == 1:
            return np.argsort(costs, kind="stable")
        candidates = np.concatenate(chunks)
        return candidates[np.argsort(costs[candidates], kind="stable")]
