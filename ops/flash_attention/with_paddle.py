import math

import paddle
from paddle import Tensor

from .._paddle import switch_tf32_off

switch_tf32_off()


def flash_attention(q: Tensor, k: Tensor, v: Tensor, sram_size: int, scale: float = 1.0) -> tuple[Tensor, ...]:
    """Keeps the output normalised after every key tile, as the first FlashAttention does."""
    length, head_size = q.shape
    tile = min(sram_size // (4 * head_size), length)
    queries, keys, values = (x.contiguous().astype("float32") for x in (q, k, v))
    peak = paddle.full([length, 1], -math.inf, "float32")
    total = paddle.zeros_like(peak)
    out = paddle.zeros_like(values)
    for start in range(0, length, tile):
        scores = paddle.matmul(queries, keys[start : start + tile], transpose_y=True) * scale
        new_peak = paddle.maximum(peak, scores.max(axis=1, keepdim=True))
        earlier, weights = total * paddle.exp(peak - new_peak), paddle.exp(scores - new_peak)
        peak, total = new_peak, earlier + weights.sum(axis=1, keepdim=True)
        out = (out * earlier + paddle.matmul(weights, values[start : start + tile])) / total
    return out.astype(q.dtype), peak.squeeze(1), total.squeeze(1)
