"""Fourteen ops that LLM serving and training projects write custom kernels for.

The ops are model-written, from README.md, docs/ops.md and docs/tolerance.md alone, and were declared before any of
their kernels. Each docstring is the contract. Throughout, tensors are contiguous, float inputs are finite unless the op
says otherwise, and arithmetic is in float32 or better, rounded to the output's dtype when it is stored.
"""

import numpy as np

from conformance import (
    In,
    InOut,
    Quantized,
    Returned,
    Scalar,
    Size,
    TopK,
    bfloat16,
    bool_,
    float16,
    float32,
    int8,
    int32,
    int64,
    op,
)

F = float16 | bfloat16 | float32


@op()
def fused_add_rms_norm(
    x: InOut[F, "T", "H"], residual: InOut[F, "T", "H"], weight: In[F, "H"], eps: Scalar[float, 1e-6, 1e-5]
) -> None:
    """Add x to the residual and RMS-normalise the sum, both in place.

    With s = x + residual, residual becomes s, and x becomes s / sqrt(mean(s * s) + eps) * weight. The mean is over each
    row. The norm may use s from before or after its rounding to the tensors' dtype.
    """
    s = x + residual
    residual[...] = s
    x[...] = s / np.sqrt((s * s).mean(axis=1, keepdims=True) + eps) * weight


@op()
def layer_norm(
    x: In[F, "T", "H"], weight: In[F, "H"], bias: In[F, "H"], eps: Scalar[float, 1e-6, 1e-5]
) -> Returned[F, "y", "T", "H"]:
    """Return y = (x - mean) / sqrt(var + eps) * weight + bias.

    The mean and the variance are those of each row. The variance is biased: it divides by H.
    """
    centred = x - x.mean(axis=1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(axis=1, keepdims=True) + eps) * weight + bias


@op()
def gelu_tanh_and_mul(x: In[F, "T", "2 * D"]) -> Returned[F, "y", "T", "D"]:
    """Return y = gelu(x[:, :D]) * x[:, D:].

    gelu(g) = 0.5 * g * (1 + tanh(sqrt(2 / pi) * (g + 0.044715 * g ** 3))).
    """
    gate, up = np.split(x, 2, axis=1)
    return 0.5 * gate * (1 + np.tanh(0.7978845608028654 * (gate + 0.044715 * gate**3))) * up


def rotary_inputs(draw):
    (P,) = draw.sizes("P")
    return {"positions": draw["positions"].integers(0, P - 1), "cos_sin_cache": draw["cos_sin_cache"].uniform(-1, 1)}


@op(sizes={"D": Size(2, 256, multiple_of=2), "R": Size(2, "D", multiple_of=2)}, inputs=rotary_inputs)
def rotary_embedding(
    positions: In[int64, "T"],
    query: InOut[F, "T", "HQ", "D"],
    key: InOut[F, "T", "HK", "D"],
    cos_sin_cache: In[F, "P", "R"],
    is_neox: bool,
) -> None:
    """Rotate the first R elements of every head of query and key in place, and keep the other D - R.

    D and R are even, and 2 <= R <= D <= 256. HQ and HK are unrelated. Positions lie in [0, P), in any order, and may
    repeat. For token t and i < R / 2, c and s are the elements i and R / 2 + i of cos_sin_cache[positions[t]]. Both lie
    in [-1, 1], and c * c + s * s need not be 1. Pair i is the elements (i, R / 2 + i) of a head if is_neox, and
    (2 * i, 2 * i + 1) otherwise. A pair (a, b) becomes (a * c - b * s, b * c + a * s).
    """
    R = cos_sin_cache.shape[1]
    cos, sin = np.split(cos_sin_cache[positions][:, None, :], 2, axis=2)
    first, second = (slice(0, R // 2), slice(R // 2, R)) if is_neox else (slice(0, R, 2), slice(1, R, 2))
    for heads in (query, key):
        a, b = heads[..., first], heads[..., second]
        heads[..., first], heads[..., second] = a * cos - b * sin, b * cos + a * sin


def cache_inputs(draw):
    T, NB, BS = draw.sizes("T", "NB", "BS")
    live = np.flatnonzero(draw["live"].shaped(T).flags(0.75))[: NB * BS]
    slots = np.full(T, -1, np.int64)
    slots[live] = draw["slot_mapping"].shaped(live.size).distinct(0, NB * BS - 1)
    return {"slot_mapping": slots}


@op(inputs=cache_inputs)
def reshape_and_cache(
    key: In[F, "T", "H", "D"],
    value: In[F, "T", "H", "D"],
    key_cache: InOut[F, "NB", "BS", "H", "D"],
    value_cache: InOut[F, "NB", "BS", "H", "D"],
    slot_mapping: In[int64, "T"],
) -> None:
    """Copy each token's key and value into a paged cache of NB blocks with BS slots each.

    With slot = slot_mapping[t], key[t] goes to key_cache[slot // BS, slot % BS], and value[t] to the same place in
    value_cache, bit for bit. A slot of -1 skips the token. The other slots are distinct and lie in [0, NB * BS).
    The rest of both caches is kept.
    """
    live = slot_mapping >= 0
    block, offset = np.divmod(slot_mapping[live], key_cache.shape[1])
    key_cache[block, offset] = key[live]
    value_cache[block, offset] = value[live]


@op()
def merge_attn_states(
    prefix_output: In[F, "T", "H", "D"],
    prefix_lse: In[float32, "H", "T"],
    suffix_output: In[F, "T", "H", "D"],
    suffix_lse: In[float32, "H", "T"],
) -> tuple[Returned[F, "output", "T", "H", "D"], Returned[float32, "lse", "H", "T"]]:
    """Merge attention over two disjoint sets of keys, and return (output, lse).

    For token t and head h, let p = prefix_lse[h, t] and s = suffix_lse[h, t]: natural logarithms, finite and of any
    magnitude. Then lse[h, t] = log(exp(p) + exp(s)), and output[t, h] = w * prefix_output[t, h] + (1 - w) *
    suffix_output[t, h], where w = exp(p) / (exp(p) + exp(s)). The lse tensors have the heads first.
    """
    top = np.maximum(prefix_lse, suffix_lse)
    p, s = np.exp(prefix_lse - top), np.exp(suffix_lse - top)
    total = p + s
    output = (p / total).T[..., None] * prefix_output + (s / total).T[..., None] * suffix_output
    return output, top + np.log(total)


@op(compare={"q": Quantized(int8)})
def per_token_quant_int8(x: In[F, "T", "H"]) -> tuple[Returned[int8, "q", "T", "H"], Returned[float32, "scale", "T"]]:
    """Quantise each row symmetrically, and return (q, scale).

    scale[t] = max(max(abs(x[t])), 1e-10) / 127, and q[t] is x[t] / scale[t] rounded to the nearest integer, which lies
    in [-127, 127]. A tie may round either way.
    """
    scale = np.maximum(np.abs(x).max(axis=1), 1e-10) / 127
    return x / scale[:, None], scale


@op()
def moe_sum(x: In[F, "T", "K", "H"], weights: In[float32, "T", "K"]) -> Returned[F, "y", "T", "H"]:
    """Combine each token's K expert outputs: y[t] is the sum over k of weights[t, k] * x[t, k].

    The weights may have either sign, and need not add up to 1.
    """
    return (x * weights[:, :, None]).sum(axis=1)


@op(sizes={"E": Size(1), "K": Size(1, "E")}, compare={"ids": TopK(lambda gating: gating)})
def topk_softmax_ids(gating: In[F, "T", "E"], k: Scalar[int, "K"]) -> Returned[int32, "ids", "T", "K"]:
    """Return, for each token, the k experts with the largest softmax(gating[t]), where 1 <= k <= E.

    The ranking is that of the exact softmax, and so that of the logits, even where probabilities would underflow. The
    ids of a row are distinct and lie in [0, E). Their order is free, and so is the choice among tied experts.
    """
    return np.argsort(-gating, axis=1, kind="stable")[:, :k]


def penalty_inputs(draw):
    return {"penalties": draw["penalties"].uniform(0.5, 2)}


@op(inputs=penalty_inputs)
def apply_repetition_penalty(
    logits: InOut[F, "B", "V"],
    prompt_mask: In[bool_, "B", "V"],
    output_mask: In[bool_, "B", "V"],
    penalties: In[F, "B"],
) -> None:
    """Penalise, in place, the tokens that a sequence has seen.

    Where prompt_mask[b, v] or output_mask[b, v] is set, logits[b, v] is divided by penalties[b] if it is positive, and
    multiplied by it otherwise, once. The other logits are kept bit for bit. Penalties lie in [0.5, 2].
    """
    seen = prompt_mask | output_mask
    penalty = penalties[:, None]
    logits[seen] = np.where(logits > 0, logits / penalty, logits * penalty)[seen]


@op()
def row_cumsum(x: In[F, "B", "N"]) -> Returned[F, "y", "B", "N"]:
    """Return the inclusive prefix sums of each row: y[b, n] = x[b, 0] + ... + x[b, n]."""
    return np.cumsum(x, axis=1)


def embedding_inputs(draw):
    (V,) = draw.sizes("V")
    return {"ids": draw["ids"].integers(0, V - 1)}


@op(inputs=embedding_inputs)
def embedding_lookup(ids: In[int64, "T"], table: In[F, "V", "H"]) -> Returned[F, "y", "T", "H"]:
    """Return y[t] = table[ids[t]], bit for bit. The ids lie in [0, V) and may repeat. There is no padding id."""
    return table[ids]


def kl_inputs(draw):
    return {name: -np.abs(draw[name].floats()) for name in ("log_q", "log_p")}


@op(inputs=kl_inputs)
def kl_div(log_q: In[F, "B", "V"], log_p: In[F, "B", "V"]) -> Returned[float32, "loss", "B"]:
    """Return KL(p || q) for each row: loss[b] is the sum over v of exp(log_p[b, v]) * (log_p[b, v] - log_q[b, v]).

    log_q is the prediction and log_p the target. Both are natural logarithms, finite and at most 0. Rows need not be
    normalised, and the op does not normalise them, so a loss may be negative.
    """
    return (np.exp(log_p) * (log_p - log_q)).sum(axis=1)


@op(sizes={"W": Size(2, 4)})
def causal_conv1d(
    x: In[F, "B", "C", "L"], weight: In[F, "C", "W"], bias: In[F, "C"] | None
) -> Returned[F, "y", "B", "C", "L"]:
    """Convolve each channel causally with its own filter of width W, where 2 <= W <= 4.

    y[b, c, t] = bias[c] + the sum over w of weight[c, w] * x[b, c, t - (W - 1) + w], where x is 0 before position 0. So
    the last tap meets the current position. A bias of None counts as 0. L may be less than W. There is no activation.
    """
    W, L = weight.shape[1], x.shape[2]
    padded = np.pad(x, ((0, 0), (0, 0), (W - 1, 0)))
    y = sum(weight[:, w, None] * padded[:, :, w : w + L] for w in range(W))
    return y if bias is None else y + bias[:, None]
