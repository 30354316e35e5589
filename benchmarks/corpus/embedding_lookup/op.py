"""A model-written declaration of `embedding_lookup`. The op's docstring is its contract.

Tensors are contiguous, and float inputs are finite unless the op says otherwise. Arithmetic is in float32 or better,
and is rounded to the output's dtype when it is stored.
"""

from conformance import In, Returned, bfloat16, float16, float32, int64, op

F = float16 | bfloat16 | float32


def embedding_inputs(draw):
    (V,) = draw.sizes("V")
    return {"ids": draw["ids"].integers(0, V - 1)}


@op(inputs=embedding_inputs)
def embedding_lookup(ids: In[int64, "T"], table: In[F, "V", "H"]) -> Returned[F, "y", "T", "H"]:
    """Return y[t] = table[ids[t]], bit for bit. The ids lie in [0, V) and may repeat. There is no padding id."""
    return table[ids]
