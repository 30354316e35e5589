"""Thirteen ops that LLM projects write custom kernels for.

The ops are model-written, and were declared before any of their kernels. In each, all `F` tensors share one dtype,
every size is at least 1, and arguments are left unchanged unless the docstring says otherwise.
"""

import numpy as np

from conformance import In, InOut, Returned, Scalar, Size, bfloat16, bool_, float16, float32, int8, int32, int64, op

F = float16 | bfloat16 | float32


def softmax(scores):
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def scaled_masked_softmax_inputs(draw):
    R, N = draw.sizes("R", "N")
    mask = draw["mask"].flags(0.5)
    mask[np.arange(R), draw["unmasked"].shaped(R, dtype=int64).integers(0, N - 1)] = False
    return {"mask": mask}


@op(inputs=scaled_masked_softmax_inputs)
def scaled_masked_softmax(x: In[F, "R", "N"], mask: In[bool_, "R", "N"], scale: float) -> Returned[F, "y", "R", "N"]:
    """Return the softmax of `x * scale` over the unmasked positions of each row.

    True in `mask` means masked: that position takes no part, and its result is 0. Every row has an unmasked position.
    `scale` is positive.
    """
    return softmax(np.where(mask, -np.inf, x * scale))


def cross_entropy_loss_inputs(draw):
    T, V = draw.sizes("T", "V")
    labels = draw["labels"].integers(0, V - 1)
    labels[draw["ignored"].shaped(T, dtype=bool_).flags(0.2)] = -100
    return {"labels": labels}


@op(inputs=cross_entropy_loss_inputs)
def cross_entropy_loss(logits: In[F, "T", "V"], labels: In[int64, "T"]) -> Returned[float32, "loss", "T"]:
    """Return `loss[t] = logsumexp(logits[t]) - logits[t, labels[t]]` in float32, with natural logarithms.

    A label is in [0, V) or is -100. A row with the label -100 is ignored, and its loss is 0.
    """
    ignored = labels == -100
    shifted = logits - logits.max(axis=1, keepdims=True)
    picked = shifted[np.arange(len(labels)), np.where(ignored, 0, labels)]
    return np.where(ignored, 0, np.log(np.exp(shifted).sum(axis=1)) - picked)


@op
def silu_and_mul(x: In[F, "T", "2 * H"]) -> Returned[F, "y", "T", "H"]:
    """Return `gate * sigmoid(gate) * up`, where `gate` is `x[:, :H]` and `up` is `x[:, H:]`."""
    gate, up = np.split(x, 2, axis=1)
    return gate / (1 + np.exp(-gate)) * up


@op(sizes={"G": Size(1), "D": Size(1), "C": "G * D"})
def group_norm(
    x: In[F, "N", "C", "L"],
    weight: In[F, "C"],
    bias: In[F, "C"],
    groups: Scalar[int, "G"],
    eps: Scalar[float, 1e-6, 1e-3],
) -> Returned[F, "y", "N", "C", "L"]:
    """Return `y[n, c, l] = (x[n, c, l] - mean) / sqrt(var + eps) * weight[c] + bias[c]`.

    The C channels form `groups` groups of D consecutive channels. `mean` and `var` are taken over the D * L elements
    of one group of one sample. The variance is the biased one: it divides by D * L.
    """
    grouped = x.reshape(len(x), groups, -1)
    normed = (grouped - grouped.mean(axis=2, keepdims=True)) / np.sqrt(grouped.var(axis=2, keepdims=True) + eps)
    return normed.reshape(x.shape) * weight[:, None] + bias[:, None]


@op
def l2_normalize(x: In[F, "T", "H"], eps: Scalar[float, 1e-12, 1e-5]) -> Returned[F, "y", "T", "H"]:
    """Return `y[t] = x[t] / sqrt(sum(x[t] ** 2) + eps)`. `eps` is added inside the root, and is not a clamp."""
    return x / np.sqrt((x * x).sum(axis=1, keepdims=True) + eps)


@op
def int8_scaled_mm(
    a: In[int8, "M", "K"],
    b: In[int8, "K", "N"],
    a_scales: In[float32, "M"],
    b_scales: In[float32, "N"],
    bias: In[float32, "N"] | None,
) -> Returned[float32, "y", "M", "N"]:
    """Return `y[m, n] = sum(a[m, :] * b[:, n]) * a_scales[m] * b_scales[n] + bias[n]` in float32.

    `a` and `b` span the whole int8 range, with no zero point, and their products are summed exactly, as integers.
    The scales may have either sign. A `bias` of None adds nothing.
    """
    sums = a.astype(np.int64) @ b.astype(np.int64)
    y = sums.astype(a_scales.dtype) * a_scales[:, None] * b_scales
    return y if bias is None else y + bias


@op
def row_argmax(x: In[F, "T", "V"]) -> Returned[int64, "index", "T"]:
    """Return the index of the largest element of each row, and the first such index on a tie.

    -0.0 ties with 0.0. `x` holds no NaN.
    """
    return x.argmax(axis=1)


def decode_attention_inputs(draw):
    (S,) = draw.sizes("S")
    return {"lengths": draw["lengths"].lengths(1, S)}


@op(sizes={"KVH": Size(1), "G": Size(1), "H": "KVH * G"}, inputs=decode_attention_inputs)
def decode_attention(
    q: In[F, "B", "H", "D"],
    k: In[F, "B", "S", "KVH", "D"],
    v: In[F, "B", "S", "KVH", "D"],
    lengths: In[int32, "B"],
) -> Returned[F, "out", "B", "H", "D"]:
    """Return `out[b, h] = softmax(k[b, :n, j] @ q[b, h] / sqrt(D)) @ v[b, :n, j]`: one query per sequence.

    `n` is `lengths[b]`, in [1, S]; positions from `n` on take no part. Each KV head serves G = H / KVH consecutive
    query heads, so `j` is `h // G`.
    """
    out = np.empty_like(q)
    _, _, kv_heads, dim = k.shape
    for b, n in enumerate(lengths):
        scores = q[b].reshape(kv_heads, -1, dim) @ k[b, :n].transpose(1, 2, 0) / dim**0.5
        out[b] = (softmax(scores) @ v[b, :n].transpose(1, 0, 2)).reshape(-1, dim)
    return out


@op(sizes={"W": "ceil_div(V, 32)"})
def apply_token_bitmask(logits: InOut[F, "B", "V"], bitmask: In[int32, "B", "W"]) -> None:
    """Set each masked logit to -inf in place, and keep the others bit for bit.

    Token `v` of row `b` has bit `v % 32` of `bitmask[b, v // 32]`, where bit 0 is the least significant and bit 31 is
    the sign. 1 allows the token and 0 masks it. W is ceil(V / 32), and the bits from V on may hold anything. A whole
    row may be masked.
    """
    tokens = np.arange(logits.shape[1])
    logits[((bitmask[:, tokens // 32] >> (tokens % 32)) & 1) == 0] = -np.inf


def bincount_inputs(draw):
    (E,) = draw.sizes("E")
    return {"expert_ids": draw["expert_ids"].integers(-1, E - 1)}


@op(inputs=bincount_inputs)
def bincount(expert_ids: In[int32, "T"], num_experts: Scalar[int, "E"]) -> Returned[int32, "counts", "E"]:
    """Return `counts[e]`, the number of ids equal to `e`. An id is in [0, num_experts), or is -1 and is skipped."""
    return np.bincount(expert_ids[expert_ids != -1], minlength=num_experts).astype(np.int32)


def index_add_rows_inputs(draw):
    (R,) = draw.sizes("R")
    return {"index": draw["index"].integers(0, R - 1)}


@op(inputs=index_add_rows_inputs)
def index_add_rows(acc: InOut[float32, "R", "H"], index: In[int64, "T"], src: In[F, "T", "H"]) -> None:
    """Add `src[t]` to `acc[index[t]]` in place for every `t`, accumulating in float32, in any order.

    An index is in [0, R) and may repeat: every occurrence adds. Rows that no index names are kept bit for bit.
    """
    np.add.at(acc, index, src)


@op
def transpose_last_two(x: In[F, "B", "M", "N"]) -> Returned[F, "y", "B", "N", "M"]:
    """Return a new contiguous tensor with `y[b, n, m] = x[b, m, n]`, bit for bit. It shares no memory with `x`."""
    return x.swapaxes(1, 2).copy()


@op
def softcap(x: InOut[F, "T", "V"], cap: Scalar[float, 1.0, 100.0]) -> None:
    """Replace every element of `x` with `cap * tanh(x / cap)`, in place."""
    x[...] = cap * np.tanh(x / cap)
