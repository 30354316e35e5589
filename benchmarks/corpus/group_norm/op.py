"""A model-written declaration of `group_norm`. The op's docstring is its contract.

All `F` tensors share one dtype, and every size is at least 1. Arguments are left unchanged unless the op says so.
"""

import numpy as np

from conformance import In, Returned, Scalar, Size, bfloat16, float16, float32, op

F = float16 | bfloat16 | float32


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
