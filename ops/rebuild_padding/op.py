from typing import Any

import numpy as np

from conformance import Draw, Implementation, In, Returned, Size, bfloat16, bool_, float16, float32, int32, op

F = float16 | bfloat16 | float32


def inputs(draw: Draw) -> dict[str, Any]:
    B, L = draw.sizes("B", "L")
    return {"cu_seqlens": np.cumsum([0, *draw["lengths"].shaped(B).lengths(0, L)])}


@op(
    sizes={"B": Size(), "L": Size(0), "N": "cu_seqlens[-1]"},
    inputs=inputs,
    production=[{"B": 64, "L": 32, "D": 4096}],
    implementations=[
        Implementation("reference"),
        Implementation("torch", "with_torch.py:rebuild_padding", targets=["torch"]),
    ],
)
def rebuild_padding(
    hidden: In[F, "N", "D"], cu_seqlens: In[int32, "B + 1"], is_prefill: In[bool_, "B"]
) -> Returned[F, "out", "B", "D"]:
    """Take one row for each slot: its last in a prefill, its first otherwise, and zeros if it has none."""
    starts, ends = cu_seqlens[:-1], cu_seqlens[1:]
    has_rows = ends != starts
    out = np.zeros((len(is_prefill), hidden.shape[-1]), hidden.dtype)
    out[has_rows] = hidden[np.where(is_prefill, ends - 1, starts)[has_rows]]
    return out
