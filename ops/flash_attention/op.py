from typing import Any

import numpy as np

from conformance import Draw, Implementation, In, Returned, Scalar, Size, Unused, bfloat16, float16, float32, op

from .. import _attention
from .._paddle import PADDLE_TARGETS

F = float16 | bfloat16 | float32

# A kernel's work grows with the square of the number of tiles, so only short cases get many.
MOST_TILES, LONGEST_WITH_MANY_TILES = 12, 300


def inputs(draw: Draw) -> dict[str, Any]:
    N, D = draw.sizes("N", "D")
    if draw.has("production"):
        return {**{name: draw[name].normal() for name in "qkv"}, "sram_size": 16384, "scale": 1.0}
    rows = draw["sram_size"].pick([rows for rows in (1, 2, 3, 7, 16, 32, 64, 128, N, N + 5) if rows * MOST_TILES >= N])
    if draw.family == "same-signed" and N <= LONGEST_WITH_MANY_TILES and draw.call == 1:
        rows = 1
    scale = _attention.softmax_scale(draw, D)
    q, k = _attention.query_and_key(draw, ("q", "k"), D, scale, np.arange(N)[:, None] / N, draw.params["dtype"])
    sram_size = 4 * D * rows + draw["sram_size"].pick([0, 0, 1, 4 * D - 1])
    return {"q": q, "k": k, "v": _attention.values(draw, "v"), "sram_size": sram_size, "scale": scale}


@op(
    sizes={
        "N": Size(typical=(5, 9, 17, 33, 40, 70)),
        "D": Size(typical=(8, 16, 5, 12, 32)),
        "DV": Size(typical=(8, 16, 6, 12, 24)),
    },
    work="N * N * (1 + (D + DV) // 16)",
    tags=["strided", "offset"],
    inputs=inputs,
    # A running sum that is rounded after each tile needs many tiles to show.
    cases=[{"dtype": dtype, "N": 300, "D": 4, "DV": 24, "values": "same-signed"} for dtype in (float16, bfloat16)],
    production=[{"dtype": float32, "N": 1024, "D": 64, "DV": 64}],
    implementations=[
        Implementation("reference"),
        Implementation("torch", "with_torch.py:flash_attention", targets=["torch"]),
        Implementation("paddle", "with_paddle.py:flash_attention", targets=PADDLE_TARGETS),
        Implementation("opencl", "opencl.py:flash_attention", targets=["opencl"]),
    ],
)
def flash_attention(
    q: In[F, "N", "D"], k: In[F, "N", "D"], v: In[F, "N", "DV"], sram_size: Scalar[int, Unused], scale: float = 1.0
) -> tuple[Returned[F, "o", "N", "DV"], Returned[float32, "m", "N"], Returned[float32, "l", "N"]]:
    """Single-head attention, with each row's largest score and its sum of exponentials."""
    scores = scale * (q @ k.T)
    m = scores.max(axis=1)
    weights = np.exp(scores - m[:, None])
    l = weights.sum(axis=1)
    return weights @ v / l[:, None], m, l
