import math

import paddle
from paddle import Tensor

from .._paddle import switch_tf32_off

switch_tf32_off()


def prompt_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    atten_mask: Tensor | None,
    quant_scale2: Tensor | None,
    quant_offset2: Tensor | None,
    num_heads: int,
    num_key_value_heads: int,
    scale_value: float,
) -> Tensor:
    def by_head(x: Tensor, heads: int) -> Tensor:
        split = x.astype("float32").reshape([0, 0, heads, -1]).transpose([0, 2, 1, 3])
        return split if heads == num_heads else split.repeat_interleave(num_heads // heads, axis=1)

    scores = paddle.matmul(by_head(query, num_heads), by_head(key, num_key_value_heads), transpose_y=True) * scale_value
    if atten_mask is not None:
        scores = scores.masked_fill(atten_mask.unsqueeze(1), -math.inf)
    attended = paddle.matmul(paddle.nn.functional.softmax(scores), by_head(value, num_key_value_heads))
    out = attended.transpose([0, 2, 1, 3]).flatten(2)
    if quant_scale2 is None:
        return out.astype(query.dtype)
    levels = out * quant_scale2
    if quant_offset2 is not None:
        levels = levels + quant_offset2
    return levels.round().clip(-128, 127).astype("int8")
