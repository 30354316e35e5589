"""A model-written declaration of `decode_attention`. The op's docstring is its contract.

All `F` tensors share one dtype, and every size is at least 1. Arguments are left unchanged unless the op says so.
"""

import numpy as np

from conformance import In, Returned, Size, bfloat16, float16, float32, int32, op

from ..numpy_helpers import softmax

F = float16 | bfloat16 | float32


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
