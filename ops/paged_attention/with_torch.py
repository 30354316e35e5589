import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from .._torch import switch_tf32_off

switch_tf32_off()


def paged_attention(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    block_table: Tensor,
    context_lens: Tensor,
    out: Tensor,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
) -> None:
    """Attends over the table's whole width, so that no shape depends on the lengths and one graph serves them all."""
    block_count, block_size = key_cache.shape[:2]
    positions = torch.arange(block_table.shape[1] * block_size, device=query.device)
    in_context = positions < context_lens.to(query.device)[:, None]
    blocks = block_table.clamp(0, block_count - 1)

    def by_head(cache: Tensor) -> Tensor:
        # The mask alone is not enough: a weight of zero times NaN is NaN.
        return torch.where(in_context[:, :, None, None], cache[blocks].flatten(1, 2), 0).transpose(1, 2)

    # The heads that share a KV head take the place of query positions, which saves repeating the cache.
    attended = scaled_dot_product_attention(
        query.unflatten(1, (key_cache.shape[2], -1)),
        by_head(key_cache),
        by_head(value_cache),
        attn_mask=in_context[:, None, None],
        scale=scale_value,
    )
    out.copy_(attended.flatten(1, 2))
