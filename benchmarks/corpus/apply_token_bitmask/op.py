"""A model-written declaration of `apply_token_bitmask`. The op's docstring is its contract.

All `F` tensors share one dtype, and every size is at least 1. Arguments are left unchanged unless the op says so.
"""

import numpy as np

from conformance import In, InOut, bfloat16, float16, float32, int32, op

F = float16 | bfloat16 | float32


@op(sizes={"W": "ceil_div(V, 32)"})
def apply_token_bitmask(logits: InOut[F, "B", "V"], bitmask: In[int32, "B", "W"]) -> None:
    """Set each masked logit to -inf in place, and keep the others bit for bit.

    Token `v` of row `b` has bit `v % 32` of `bitmask[b, v // 32]`, where bit 0 is the least significant and bit 31 is
    the sign. 1 allows the token and 0 masks it. W is ceil(V / 32), and the bits from V on may hold anything. A whole
    row may be masked.
    """
    tokens = np.arange(logits.shape[1])
    logits[((bitmask[:, tokens // 32] >> (tokens % 32)) & 1) == 0] = -np.inf
