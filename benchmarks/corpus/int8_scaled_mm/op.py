"""A model-written declaration of `int8_scaled_mm`. The op's docstring is its contract.

All `F` tensors share one dtype, and every size is at least 1. Arguments are left unchanged unless the op says so.
"""

import numpy as np

from conformance import In, Returned, float32, int8, op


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
