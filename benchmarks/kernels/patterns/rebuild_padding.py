"""Correct and faulty kernels for `rebuild_padding`.

Model-written from the contract alone, without sight of the generators.
"""

import torch

_BITS = {2: torch.int16, 4: torch.int32}


def _bounds(cu_seqlens):
    offsets = cu_seqlens.long()
    return offsets[:-1], offsets[1:]


def _gather(hidden, rows, live):
    out = hidden.new_zeros((rows.numel(), hidden.shape[1]))
    out[live] = hidden[rows[live]]
    return out


def gather_by_slot(hidden, cu_seqlens, is_prefill):
    """Each slot that owns rows fetches the one it wants."""
    start, end = _bounds(cu_seqlens)
    return _gather(hidden, torch.where(is_prefill, end - 1, start), end > start)


def scatter_by_row(hidden, cu_seqlens, is_prefill):
    """Each row finds its slot by binary search and writes its raw bits if it is the wanted one."""
    start, end = _bounds(cu_seqlens)
    rows = torch.randperm(hidden.shape[0], generator=torch.Generator().manual_seed(0))
    slot = torch.searchsorted(end, rows, right=True)
    wanted = torch.where(is_prefill[slot], rows + 1 == end[slot], rows == start[slot])
    bits = _BITS[hidden.element_size()]
    out = hidden.new_zeros((is_prefill.numel(), hidden.shape[1]))
    out.view(bits)[slot[wanted]] = hidden.view(bits)[rows[wanted]]
    return out


def empty_prefill_reads_neighbour(hidden, cu_seqlens, is_prefill):
    """The prefill branch only checks that its row exists, so an empty slot gets an earlier row."""
    start, end = _bounds(cu_seqlens)
    live = torch.where(is_prefill, end > 0, end > start)
    return _gather(hidden, torch.where(is_prefill, end - 1, start), live)


def decode_assumed_one_row(hidden, cu_seqlens, is_prefill):
    """Assumes that a decoding slot owns one row, and so always takes the last."""
    start, end = _bounds(cu_seqlens)
    return _gather(hidden, end - 1, end > start)


def row_index_in_16_bits(hidden, cu_seqlens, is_prefill):
    """Keeps the row index in an unsigned 16-bit integer."""
    start, end = _bounds(cu_seqlens)
    return _gather(hidden, torch.where(is_prefill, end - 1, start) & 0xFFFF, end > start)


def copy_flushes_subnormals(hidden, cu_seqlens, is_prefill):
    """Copies through a floating-point unit that flushes subnormals to zero."""
    out = gather_by_slot(hidden, cu_seqlens, is_prefill)
    return torch.where(out.abs() < torch.finfo(out.dtype).tiny, out * 0, out)


CORRECT = [gather_by_slot, scatter_by_row]
FAULTY = [
    empty_prefill_reads_neighbour,
    decode_assumed_one_row,
    row_index_in_16_bits,
    copy_flushes_subnormals,
]
