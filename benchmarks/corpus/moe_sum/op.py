"""A model-written declaration of `moe_sum`. The op's docstring is its contract.

Tensors are contiguous, and float inputs are finite unless the op says otherwise. Arithmetic is in float32 or better,
and is rounded to the output's dtype when it is stored.
"""

from conformance import In, Returned, bfloat16, float16, float32, op

F = float16 | bfloat16 | float32


@op()
def moe_sum(x: In[F, "T", "K", "H"], weights: In[float32, "T", "K"]) -> Returned[F, "y", "T", "H"]:
    """Combine each token's K expert outputs: y[t] is the sum over k of weights[t, k] * x[t, k].

    The weights may have either sign, and need not add up to 1.
    """
    return (x * weights[:, :, None]).sum(axis=1)
