"""A model-written declaration of `merge_attn_states`. The op's docstring is its contract.

Tensors are contiguous, and float inputs are finite unless the op says otherwise. Arithmetic is in float32 or better,
and is rounded to the output's dtype when it is stored.
"""

import numpy as np

from conformance import In, Returned, bfloat16, float16, float32, op

F = float16 | bfloat16 | float32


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
