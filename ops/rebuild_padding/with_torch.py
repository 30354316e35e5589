import torch
from torch import Tensor


def rebuild_padding(hidden: Tensor, cu_seqlens: Tensor, is_prefill: Tensor) -> Tensor:
    with_zeros = torch.cat([hidden, hidden.new_zeros(1, hidden.shape[1])])
    lengths = cu_seqlens.diff()
    rows = cu_seqlens[:-1] + is_prefill * (lengths - 1)
    return with_zeros.index_select(0, rows.masked_fill(lengths == 0, len(hidden)))
