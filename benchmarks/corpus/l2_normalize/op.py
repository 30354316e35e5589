"""A model-written declaration of `l2_normalize`. The op's docstring is its contract.

All `F` tensors share one dtype, and every size is at least 1. Arguments are left unchanged unless the op says so.
"""

import numpy as np

from conformance import In, Returned, Scalar, bfloat16, float16, float32, op

F = float16 | bfloat16 | float32


@op
def l2_normalize(x: In[F, "T", "H"], eps: Scalar[float, 1e-12, 1e-5]) -> Returned[F, "y", "T", "H"]:
    """Return `y[t] = x[t] / sqrt(sum(x[t] ** 2) + eps)`. `eps` is added inside the root, and is not a clamp."""
    return x / np.sqrt((x * x).sum(axis=1, keepdims=True) + eps)
