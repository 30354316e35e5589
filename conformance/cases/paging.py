"""Ragged lengths and block tables."""

import numpy as np

from conformance.cases.integers import uniform_integers
from conformance.cases.stream import Stream
from conformance.spec.dtypes import Array
from conformance.spec.errors import DefinitionError
from conformance.spec.expressions import ceil_div


def ragged_lengths(stream: Stream, low: int, high: int, block: int, count: int) -> Array:
    lengths = uniform_integers(stream, np.asarray(low), np.asarray(high), (count,))
    kind = stream.words(count, np.uint8).astype(np.int64) % 8
    lengths = np.where(kind < 3, lengths // block * block + kind - 1, lengths)
    lengths[kind == 3] = low
    if count:
        lengths[stream.number(count)] = high
    return np.clip(lengths, low, high)


def block_table(stream: Stream, lengths: Array, block: int, blocks: int, width: int, stale_entries: bool) -> Array:
    """Return a table of shuffled blocks.

    Where the cache is too small to give each sequence its own, they share more of them.
    """
    needed = ceil_div(lengths.astype(np.int64).reshape(-1), block)
    if needed.max(initial=0) > min(width, blocks):
        raise DefinitionError(f"a sequence needs {needed.max()} blocks; the table has {width} and the cache {blocks}")
    order = stream.permutation(blocks)
    columns = np.arange(width)
    table = order[((np.cumsum(needed) - needed)[:, None] + columns) % blocks]
    if len(needed) > 1 and stream.number(3) == 0:
        _share_prefix(stream, table, needed)
    padding = np.full(table.shape, -1)
    if stale_entries:
        stale = stream.words(table.size, np.uint32).reshape(table.shape).astype(np.int64)
        padding = np.where(stale % 3 == 0, -1, stale // 3 % blocks)
    return np.where(columns < needed[:, None], table, padding)


def _share_prefix(stream: Stream, table: Array, needed: Array) -> None:
    """Make two sequences start with the same blocks, as they do after a prefix-cache hit."""
    owner, borrower = stream.permutation(len(needed))[:2]
    shared = 1 + stream.number(max(1, int(min(needed[owner], needed[borrower]))))
    table[borrower, :shared] = table[owner, :shared]


def used_slots(table: Array, lengths: Array, blocks: int, block: int) -> Array:
    filled = np.clip(lengths.reshape(-1, 1) - np.arange(table.shape[1]) * block, 0, block)
    depth = np.zeros(blocks, np.int64)
    np.maximum.at(depth, table[filled > 0], filled[filled > 0])
    return np.asarray(np.arange(block) < depth[:, None])


def relative_positions(table: Array, lengths: Array, blocks: int, block: int) -> Array:
    sequences, columns = np.nonzero(np.arange(table.shape[1]) * block < lengths.reshape(-1, 1))
    along = (columns[:, None] * block + np.arange(block)) / lengths.reshape(-1, 1)[sequences]
    positions = np.zeros((blocks, block))
    np.maximum.at(positions, table[sequences, columns], np.minimum(along, 1))
    return positions
