from typing import Any

import numpy as np

from conformance import Draw, Implementation, In, Returned, Size, bfloat16, float16, float32, op

from .._paddle import PADDLE_TARGETS

F = float16 | bfloat16 | float32


def inputs(draw: Draw) -> dict[str, Any]:
    return {"gamma": draw["gamma"].normal(), "epsilon": draw["epsilon"].pick([1e-6, 1e-6, 1e-5, 1e-3, 0.1])}


@op(
    sizes={"B": Size(), "S": Size(), "E": Size(typical=(16, 24, 7, 33, 64))},
    inputs=inputs,
    cases=[{"dtype": dtype, "E": 32, "values": "tiny", "tags": ["defaults"]} for dtype in (float16, bfloat16, float32)],
    production=[{"B": 2, "S": 128, "E": 512}],
    implementations=[
        Implementation("reference"),
        Implementation("torch_npu", "npu.py:add_rms_norm", targets=["torch:npu"]),
        Implementation("torch", "with_torch.py:add_rms_norm", targets=["torch"]),
        Implementation("paddle", "with_paddle.py:add_rms_norm", targets=PADDLE_TARGETS),
    ],
)
def add_rms_norm(
    x1: In[F, "B", "S", "E"], x2: In[F, "B", "S", "E"], gamma: In[F, "E"], epsilon: float = 1e-6
) -> tuple[Returned[F, "y", "B", "S", "E"], Returned[float32, "rstd", "B", "S", 1], Returned[F, "x", "B", "S", "E"]]:
    """Add two tensors, and normalise the sum by its root mean square."""
    x = x1 + x2
    rstd = 1 / np.sqrt((x * x).mean(axis=-1, keepdims=True) + epsilon)
    return x * rstd * gamma, rstd, x
