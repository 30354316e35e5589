"""Faulty `rebuild_padding` kernels, all model-written. Each has one fault."""

import torch

from .correct import gather_by_slot
from .shared import bounds, gather


def empty_prefill_reads_neighbour(hidden, cu_seqlens, is_prefill):
    """The prefill branch only checks that its row exists, so an empty slot gets an earlier row."""
    start, end = bounds(cu_seqlens)
    live = torch.where(is_prefill, end > 0, end > start)
    return gather(hidden, torch.where(is_prefill, end - 1, start), live)


def decode_assumed_one_row(hidden, cu_seqlens, is_prefill):
    """Assumes that a decoding slot owns one row, and so always takes the last."""
    start, end = bounds(cu_seqlens)
    return gather(hidden, end - 1, end > start)


def row_index_in_16_bits(hidden, cu_seqlens, is_prefill):
    """Keeps the row index in an unsigned 16-bit integer."""
    start, end = bounds(cu_seqlens)
    return gather(hidden, torch.where(is_prefill, end - 1, start) & 0xFFFF, end > start)


def copy_flushes_subnormals(hidden, cu_seqlens, is_prefill):
    """Copies through a floating-point unit that flushes subnormals to zero."""
    out = gather_by_slot(hidden, cu_seqlens, is_prefill)
    return torch.where(out.abs() < torch.finfo(out.dtype).tiny, out * 0, out)
