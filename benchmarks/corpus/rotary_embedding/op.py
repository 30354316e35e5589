"""A model-written declaration of `rotary_embedding`. The op's docstring is its contract.

Tensors are contiguous, and float inputs are finite unless the op says otherwise. Arithmetic is in float32 or better,
and is rounded to the output's dtype when it is stored.
"""

import numpy as np

from conformance import In, InOut, Size, bfloat16, float16, float32, int64, op

F = float16 | bfloat16 | float32


def rotary_inputs(draw):
    (P,) = draw.sizes("P")
    return {"positions": draw["positions"].integers(0, P - 1), "cos_sin_cache": draw["cos_sin_cache"].uniform(-1, 1)}


@op(sizes={"D": Size(2, 256, multiple_of=2), "R": Size(2, "D", multiple_of=2)}, inputs=rotary_inputs)
def rotary_embedding(
    positions: In[int64, "T"],
    query: InOut[F, "T", "HQ", "D"],
    key: InOut[F, "T", "HK", "D"],
    cos_sin_cache: In[F, "P", "R"],
    is_neox: bool,
) -> None:
    """Rotate the first R elements of every head of query and key in place, and keep the other D - R.

    D and R are even, and 2 <= R <= D <= 256. HQ and HK are unrelated. Positions lie in [0, P), in any order, and may
    repeat. For token t and i < R / 2, c and s are the elements i and R / 2 + i of cos_sin_cache[positions[t]]. Both lie
    in [-1, 1], and c * c + s * s need not be 1. Pair i is the elements (i, R / 2 + i) of a head if is_neox, and
    (2 * i, 2 * i + 1) otherwise. A pair (a, b) becomes (a * c - b * s, b * c + a * s).
    """
    R = cos_sin_cache.shape[1]
    cos, sin = np.split(cos_sin_cache[positions][:, None, :], 2, axis=2)
    first, second = (slice(0, R // 2), slice(R // 2, R)) if is_neox else (slice(0, R, 2), slice(1, R, 2))
    for heads in (query, key):
        a, b = heads[..., first], heads[..., second]
        heads[..., first], heads[..., second] = a * cos - b * sin, b * cos + a * sin
