from typing import Any

from conformance import Draw, Implementation, In, Returned, bfloat16, float16, float32, op

from .._paddle import PADDLE_TARGETS

F = float16 | bfloat16 | float32


def inputs(draw: Draw) -> dict[str, Any]:
    # Two huge factors would give a product that does not fit float16.
    other = {"huge": "tiny", "huge-negative": "tiny", "tiny": "ordinary"}.get(draw.family)
    return {"x2": draw["x2"].floats(other, axis=1)}


@op(
    work="B * (M * N * (1 + K // 8) + 100)",
    inputs=inputs,
    production=[{"B": 2, "M": 128, "K": 512, "N": 512}],
    implementations=[
        Implementation("reference"),
        Implementation("torch", "with_torch.py:batch_matmul", targets=["torch"]),
        Implementation("paddle", "with_paddle.py:batch_matmul", targets=PADDLE_TARGETS),
    ],
)
def batch_matmul(x1: In[F, "B", "M", "K"], x2: In[F, "B", "K", "N"]) -> Returned[F, "y", "B", "M", "N"]:
    """A matrix product for each entry of a batch."""
    return x1 @ x2
