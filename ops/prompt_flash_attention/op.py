from typing import Any

import numpy as np

from conformance import (
    Draw,
    Implementation,
    In,
    Limits,
    Quantized,
    Returned,
    Scalar,
    Size,
    bfloat16,
    bool_,
    float16,
    float32,
    int8,
    op,
)  # fmt: skip

from .. import _attention
from .._paddle import PADDLE_TARGETS
from .._torch_npu import ATLAS_A2_AND_A3

F = float16 | bfloat16 | float32


def inputs(draw: Draw) -> dict[str, Any]:
    SK, D = draw.sizes("SK", "D")
    scale = _attention.softmax_scale(draw, D)
    along = np.arange(SK)[:, None] / SK
    query, key = _attention.query_and_key(draw, ("query", "key"), D, scale, along, draw.params["dtype"])
    quantized = draw.has("quantized")
    return {
        "query": query,
        "key": key,
        "value": _attention.values(draw, "value"),
        "atten_mask": _attention.mask(draw, "atten_mask") if draw.has("masked") else None,
        # The largest scales saturate, and the last passes 16 bits on the way.
        "quant_scale2": draw["quant_scale2"].choice([1, 7.5, 20, 20, 45, 45, 150, 60_000]) if quantized else None,
        "quant_offset2": draw["quant_offset2"].uniform(-20, 20) if quantized and draw.has("shifted") else None,
        "scale_value": scale,
    }


@op(
    sizes={
        "B": Size(typical=(2, 3, 1), stretch=1100),
        "S": Size(typical=(3, 5, 9, 17, 1)),
        "SK": Size(typical=(7, 17, 33, 40, 70)),
        "KH": Size(typical=(2, 3, 1), stretch=300),
        "G": Size(typical=(2, 3, 1), stretch=300),
        "D": Size(typical=(8, 16, 5, 12)),
        "H": "KH * G",
    },
    work="B * H * (S * SK * (2 + D // 8) + 300)",
    tags=["masked", "quantized", "shifted"],
    inputs=inputs,
    production=[{"B": 2, "S": 128, "SK": 128, "KH": 8, "G": 1, "D": 64, "tags": ["masked"]}],
    compare={"attention_out": Quantized(int8, when="quant_scale2")},
    implementations=[
        Implementation("reference"),
        Implementation(
            "torch_npu",
            "npu.py:prompt_flash_attention",
            targets=["torch:npu"],
            device=ATLAS_A2_AND_A3,
            limits=Limits(
                "torch_npu documents these bounds for Atlas A2 and A3, and contradicts itself on unaligned head sizes",
                {
                    "dtype": [float16, bfloat16],
                    "B": Size(1, 65536),
                    "H": Size(1, 256),
                    "G": Size(1, 64),
                    "D": Size(16, 512, multiple_of=16),
                },
            ),
        ),
        Implementation("torch", "with_torch.py:prompt_flash_attention", targets=["torch"]),
        Implementation("paddle", "with_paddle.py:prompt_flash_attention", targets=PADDLE_TARGETS),
    ],
)
def prompt_flash_attention(
    query: In[F, "B", "S", "H * D"],
    key: In[F, "B", "SK", "KH * D"],
    value: In[F, "B", "SK", "KH * D"],
    atten_mask: In[bool_, "B", "S", "SK"] | None,
    quant_scale2: In[float32, 1] | None,
    quant_offset2: In[float32, 1] | None,
    num_heads: Scalar[int, "H"],
    num_key_value_heads: Scalar[int, "KH"],
    scale_value: float,
) -> Returned[F, "attention_out", "B", "S", "H * D"]:
    """Attention over a whole prompt, with a mask (true is masked out), grouped heads and an optional int8 output."""
    head_size = query.shape[-1] // num_heads
    # Each becomes [batch, KV head, head within its group, position, head size].
    q, k, v = (
        x.reshape(*x.shape[:2], num_key_value_heads, -1, head_size).transpose(0, 2, 3, 1, 4)
        for x in (query, key, value)
    )
    scores = scale_value * (q @ k.swapaxes(-1, -2))
    if atten_mask is not None:
        scores = np.where(atten_mask[:, None, None], -np.inf, scores)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    out: F = (weights @ v / weights.sum(axis=-1, keepdims=True)).transpose(0, 3, 1, 2, 4).reshape(query.shape)
    if quant_scale2 is not None:
        out = out * quant_scale2 + (0 if quant_offset2 is None else quant_offset2)
    return out
