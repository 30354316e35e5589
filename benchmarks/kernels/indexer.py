"""The scoring and selection that the model-written `lightning_indexer` kernels are built from."""

import numpy as np

TILE = 2048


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
