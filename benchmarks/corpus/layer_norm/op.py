"""A model-written declaration of `layer_norm`. The op's docstring is its contract.

Tensors are contiguous, and float inputs are finite unless the op says otherwise. Arithmetic is in float32 or better,
and is rounded to the output's dtype when it is stored.
"""

import numpy as np

from conformance import In, Returned, Scalar, bfloat16, float16, float32, op

F = float16 | bfloat16 | float32


@op()
def layer_norm(
    x: In[F, "T", "H"], weight: In[F, "H"], bias: In[F, "H"], eps: Scalar[float, 1e-6, 1e-5]
) -> Returned[F, "y", "T", "H"]:
    """Return y = (x - mean) / sqrt(var + eps) * weight + bias.

    The mean and the variance are those of each row. The variance is biased: it divides by H.
    """
    centred = x - x.mean(axis=1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(axis=1, keepdims=True) + eps) * weight + bias
