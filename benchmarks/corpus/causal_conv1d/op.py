"""A model-written declaration of `causal_conv1d`. The op's docstring is its contract.

Tensors are contiguous, and float inputs are finite unless the op says otherwise. Arithmetic is in float32 or better,
and is rounded to the output's dtype when it is stored.
"""

import numpy as np

from conformance import In, Returned, Size, bfloat16, float16, float32, op

F = float16 | bfloat16 | float32


@op(sizes={"W": Size(2, 4)})
def causal_conv1d(
    x: In[F, "B", "C", "L"], weight: In[F, "C", "W"], bias: In[F, "C"] | None
) -> Returned[F, "y", "B", "C", "L"]:
    """Convolve each channel causally with its own filter of width W, where 2 <= W <= 4.

    y[b, c, t] = bias[c] + the sum over w of weight[c, w] * x[b, c, t - (W - 1) + w], where x is 0 before position 0. So
    the last tap meets the current position. A bias of None counts as 0. L may be less than W. There is no activation.
    """
    W, L = weight.shape[1], x.shape[2]
    padded = np.pad(x, ((0, 0), (0, 0), (W - 1, 0)))
    y = sum(weight[:, w, None] * padded[:, :, w : w + L] for w in range(W))
    return y if bias is None else y + bias[:, None]
