"""A model-written declaration of `transpose_last_two`. The op's docstring is its contract.

All `F` tensors share one dtype, and every size is at least 1. Arguments are left unchanged unless the op says so.
"""

from conformance import In, Returned, bfloat16, float16, float32, op

F = float16 | bfloat16 | float32


@op
def transpose_last_two(x: In[F, "B", "M", "N"]) -> Returned[F, "y", "B", "N", "M"]:
    """Return a new contiguous tensor with `y[b, n, m] = x[b, m, n]`, bit for bit. It shares no memory with `x`."""
    return x.swapaxes(1, 2).copy()
