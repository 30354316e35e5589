"""A model-written declaration of `gelu_tanh_and_mul`. The op's docstring is its contract.

Tensors are contiguous, and float inputs are finite unless the op says otherwise. Arithmetic is in float32 or better,
and is rounded to the output's dtype when it is stored.
"""

import numpy as np

from conformance import In, Returned, bfloat16, float16, float32, op

F = float16 | bfloat16 | float32


@op()
def gelu_tanh_and_mul(x: In[F, "T", "2 * D"]) -> Returned[F, "y", "T", "D"]:
    """Return y = gelu(x[:, :D]) * x[:, D:].

    gelu(g) = 0.5 * g * (1 + tanh(sqrt(2 / pi) * (g + 0.044715 * g ** 3))).
    """
    gate, up = np.split(x, 2, axis=1)
    return 0.5 * gate * (1 + np.tanh(0.7978845608028654 * (gate + 0.044715 * gate**3))) * up
