"""A model-written declaration of `silu_and_mul`. The op's docstring is its contract.

All `F` tensors share one dtype, and every size is at least 1. Arguments are left unchanged unless the op says so.
"""

import numpy as np

from conformance import In, Returned, bfloat16, float16, float32, op

F = float16 | bfloat16 | float32


@op
def silu_and_mul(x: In[F, "T", "2 * H"]) -> Returned[F, "y", "T", "H"]:
    """Return `gate * sigmoid(gate) * up`, where `gate` is `x[:, :H]` and `up` is `x[:, H:]`."""
    gate, up = np.split(x, 2, axis=1)
    return gate / (1 + np.exp(-gate)) * up
