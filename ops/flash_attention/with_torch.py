import torch
from torch import Tensor

from .._torch import switch_tf32_off

switch_tf32_off()


def flash_attention(q: Tensor, k: Tensor, v: Tensor, sram_size: int, scale: float = 1.0) -> tuple[Tensor, ...]:
    """Query tiles do not depend on each other, so all of them meet each key tile at once."""
    length, head_size = q.shape
    tile = min(sram_size // (4 * head_size), length)
    queries = q.float()
    peak = queries.new_full((length,), -torch.inf)
    total = queries.new_zeros(length)
    weighted = queries.new_zeros(v.shape)
    for keys, values in zip(k.float().split(tile), v.float().split(tile), strict=True):
        scores = queries @ keys.T * scale
        new_peak = torch.maximum(peak, scores.amax(dim=1))
        decay, weights = torch.exp(peak - new_peak), torch.exp(scores - new_peak[:, None])
        total = total * decay + weights.sum(dim=1)
        weighted = weighted * decay[:, None] + weights @ values
        peak = new_peak
    return (weighted / total[:, None]).to(q.dtype), peak, total
