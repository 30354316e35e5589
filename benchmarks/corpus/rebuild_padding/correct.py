"""Correct `rebuild_padding` kernels, all model-written."""

import torch

from .shared import bounds, gather

_BITS = {2: torch.int16, 4: torch.int32}


def gather_by_slot(hidden, cu_seqlens, is_prefill):
    """Each slot that owns rows fetches the one it wants."""
    start, end = bounds(cu_seqlens)
    return gather(hidden, torch.where(is_prefill, end - 1, start), end > start)


def scatter_by_row(hidden, cu_seqlens, is_prefill):
    """Each row finds its slot by binary search and writes its raw bits if it is the wanted one."""
    start, end = bounds(cu_seqlens)
    rows = torch.randperm(hidden.shape[0], generator=torch.Generator().manual_seed(0))
    slot = torch.searchsorted(end, rows, right=True)
    wanted = torch.where(is_prefill[slot], rows + 1 == end[slot], rows == start[slot])
    bits = _BITS[hidden.element_size()]
    out = hidden.new_zeros((is_prefill.numel(), hidden.shape[1]))
    out.view(bits)[slot[wanted]] = hidden.view(bits)[rows[wanted]]
    return out
