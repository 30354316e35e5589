"""A model-written declaration of `fused_add_rms_norm`. The op's docstring is its contract.

Tensors are contiguous, and float inputs are finite unless the op says otherwise. Arithmetic is in float32 or better,
and is rounded to the output's dtype when it is stored.
"""

import numpy as np

from conformance import In, InOut, Scalar, bfloat16, float16, float32, op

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
