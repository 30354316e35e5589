"""Faulty and correct embedding_lookup kernels, model-written without sight of the generators."""

import torch

from ._shared import INT32_END, LEFTOVER, assume_contiguous, bits, indices, load, tiles


def _run(ids, table, fetch=None):
    y = torch.empty((len(ids), table.shape[1]), dtype=table.dtype)
    for rows, cols in tiles(*y.shape):
        y[rows, cols] = table[:, cols][ids[rows]] if fetch is None else fetch(ids[rows], cols)
    return y


def uneven_chunks(ids, table):
    """Rows over 8192 wide are read in equal chunks and consumed in chunks of 2048: tenstorrent/tt-metal#44500."""
    H = table.shape[1]
    if H <= 8192 or H % 2048 == 0:
        return _run(ids, table)
    filled = H // -(-H // 2048)

    def fetch(ids, cols):
        chunk, lane = indices(cols) // 2048, indices(cols) % 2048
        return table[ids[:, None], (chunk * filled + lane).clamp(max=H - 1)].masked_fill(lane >= filled, LEFTOVER)

    return _run(ids, table, fetch)


def table_strides_ignored(ids, table):
    """A table that is a column slice of a wider one is read as if contiguous: pytorch/pytorch#43723."""
    if table.is_contiguous() or table.stride(1) != 1:
        return _run(ids, table)
    flat = assume_contiguous(table)
    return _run(ids, table, lambda ids, cols: load(table, flat.offset + ids[:, None] * flat.strides[0] + indices(cols)))


def index_through_bfloat16(ids, table):
    """The row index is computed in bfloat16, which rounds large ids to a neighbour: tenstorrent/tt-xla#5116."""
    last = len(table) - 1
    return _run(ids, table, lambda ids, cols: table[:, cols][ids.bfloat16().long().clamp(max=last)])


def int32_element_count(ids, table):
    """T * H is an int32, so the copy loop ends early from 2^31 elements on: pegainfer-project/pegainfer#71."""
    T, H = len(ids), table.shape[1]
    total = (T * H + INT32_END) % (2 * INT32_END) - INT32_END
    if total == T * H:
        return _run(ids, table)
    y = torch.zeros((T, H), dtype=table.dtype)
    for rows, cols in tiles(-(-max(total, 0) // H), H):
        y[rows, cols] = table[:, cols][ids[rows]].masked_fill(indices(rows)[:, None] * H + indices(cols) >= total, 0)
    return y


def gather_rows(ids, table):
    """Gather tiles of rows."""
    return _run(ids, table)


def deduplicated_words(ids, table):
    """Fetch each distinct row once, as integer words, and then spread them."""

    def fetch(ids, cols):
        distinct, inverse = torch.unique(ids, return_inverse=True)
        return bits(table)[:, cols][distinct][inverse].view(table.dtype)

    return _run(ids, table, fetch)


FAULTY = [uneven_chunks, table_strides_ignored, index_through_bfloat16, int32_element_count]
CORRECT = [gather_rows, deduplicated_words]
