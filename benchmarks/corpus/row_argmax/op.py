"""A model-written declaration of `row_argmax`. The op's docstring is its contract.

All `F` tensors share one dtype, and every size is at least 1. Arguments are left unchanged unless the op says so.
"""

from conformance import In, Returned, bfloat16, float16, float32, int64, op

F = float16 | bfloat16 | float32


@op
def row_argmax(x: In[F, "T", "V"]) -> Returned[int64, "index", "T"]:
    """Return the index of the largest element of each row, and the first such index on a tie.

    -0.0 ties with 0.0. `x` holds no NaN.
    """
    return x.argmax(axis=1)
