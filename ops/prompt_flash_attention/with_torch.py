import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from .._torch import switch_tf32_off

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
        return x.unflatten(2, (heads, -1)).transpose(1, 2)

    attended = scaled_dot_product_attention(
        by_head(query, num_heads),
        by_head(key, num_key_value_heads),
        by_head(value, num_key_value_heads),
        # In torch, true means visible.
        attn_mask=None if atten_mask is None else ~atten_mask[:, None],
        scale=scale_value,
        enable_gqa=num_heads != num_key_value_heads,
    )
    out = attended.transpose(1, 2).flatten(2)
    if quant_scale2 is None:
        return out
    levels = out.float() * quant_scale2
    if quant_offset2 is not None:
        levels += quant_offset2
    return levels.round().clamp(-128, 127).to(torch.int8)
