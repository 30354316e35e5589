"""A model-written declaration of `kl_div`. The op's docstring is its contract.

Tensors are contiguous, and float inputs are finite unless the op says otherwise. Arithmetic is in float32 or better,
and is rounded to the output's dtype when it is stored.
"""

import numpy as np

from conformance import In, Returned, bfloat16, float16, float32, op

F = float16 | bfloat16 | float32


def kl_inputs(draw):
    return {name: -np.abs(draw[name].floats()) for name in ("log_q", "log_p")}


@op(inputs=kl_inputs)
def kl_div(log_q: In[F, "B", "V"], log_p: In[F, "B", "V"]) -> Returned[float32, "loss", "B"]:
    """Return KL(p || q) for each row: loss[b] is the sum over v of exp(log_p[b, v]) * (log_p[b, v] - log_q[b, v]).

    log_q is the prediction and log_p the target. Both are natural logarithms, finite and at most 0. Rows need not be
    normalised, and the op does not normalise them, so a loss may be negative.
    """
    return (np.exp(log_p) * (log_p - log_q)).sum(axis=1)
