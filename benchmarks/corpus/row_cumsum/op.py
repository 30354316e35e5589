"""A model-written declaration of `row_cumsum`. The op's docstring is its contract.

Tensors are contiguous, and float inputs are finite unless the op says otherwise. Arithmetic is in float32 or better,
and is rounded to the output's dtype when it is stored.
"""

import numpy as np

from conformance import In, Returned, bfloat16, float16, float32, op

F = float16 | bfloat16 | float32


@op()
def row_cumsum(x: In[F, "B", "N"]) -> Returned[F, "y", "B", "N"]:
    """Return the inclusive prefix sums of each row: y[b, n] = x[b, 0] + ... + x[b, n]."""
    return np.cumsum(x, axis=1)
