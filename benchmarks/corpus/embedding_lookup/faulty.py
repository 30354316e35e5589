"""Faulty `embedding_lookup` kernels, all model-written. Each has one fault."""

import torch

from ..torch_helpers import INT32_END, LEFTOVER, assume_contiguous, indices, load, tiles
from .shared import run


def uneven_chunks(ids, table):
    """Rows over 8192 wide are read in equal chunks and consumed in chunks of 2048: tenstorrent/tt-metal#44500."""
    H = table.shape[1]
    if H <= 8192 or H % 2048 == 0:
        return run(ids, table)
    filled = H // -(-H // 2048)

    def fetch(ids, cols):
        chunk, lane = indices(cols) // 2048, indices(cols) % 2048
        return table[ids[:, None], (chunk * filled + lane).clamp(max=H - 1)].masked_fill(lane >= filled, LEFTOVER)

    return run(ids, table, fetch)


def table_strides_ignored(ids, table):
    """A table that is a column slice of a wider one is read as if contiguous: pytorch/pytorch#43723."""
    if table.is_contiguous() or table.stride(1) != 1:
        return run(ids, table)
    flat = assume_contiguous(table)
    return run(ids, table, lambda ids, cols: load(table, flat.offset + ids[:, None] * flat.strides[0] + indices(cols)))


def index_through_bfloat16(ids, table):
    """The row index is computed in bfloat16, which rounds large ids to a neighbour: tenstorrent/tt-xla#5116."""
    last = len(table) - 1
    return run(ids, table, lambda ids, cols: table[:, cols][ids.bfloat16().long().clamp(max=last)])


def int32_element_count(ids, table):
    """T * H is an int32, so the copy loop ends early from 2^31 elements on: pegainfer-project/pegainfer#71."""
    T, H = len(ids), table.shape[1]
    total = (T * H + INT32_END) % (2 * INT32_END) - INT32_END
    if total == T * H:
        return run(ids, table)
    y = torch.zeros((T, H), dtype=table.dtype)
    for rows, cols in tiles(-(-max(total, 0) // H), H):
        y[rows, cols] = table[:, cols][ids[rows]].masked_fill(indices(rows)[:, None] * H + indices(cols) >= total, 0)
    return y
