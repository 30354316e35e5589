"""A model-written declaration of `per_token_quant_int8`. The op's docstring is its contract.

Tensors are contiguous, and float inputs are finite unless the op says otherwise. Arithmetic is in float32 or better,
and is rounded to the output's dtype when it is stored.
"""

import numpy as np

from conformance import In, Quantized, Returned, bfloat16, float16, float32, int8, op

F = float16 | bfloat16 | float32


@op(compare={"q": Quantized(int8)})
def per_token_quant_int8(x: In[F, "T", "H"]) -> tuple[Returned[int8, "q", "T", "H"], Returned[float32, "scale", "T"]]:
    """Quantise each row symmetrically, and return (q, scale).

    scale[t] = max(max(abs(x[t])), 1e-10) / 127, and q[t] is x[t] / scale[t] rounded to the nearest integer, which lies
    in [-127, 127]. A tie may round either way.
    """
    scale = np.maximum(np.abs(x).max(axis=1), 1e-10) / 127
    return x / scale[:, None], scale
