"""What the correct and the faulty `recycle_blocks` kernels are built from."""

import torch


def _leading(block_tables, counts):
    return torch.arange(block_tables.shape[1]) < counts[:, None]


def release(stopped, used, block_tables, free_list, free_count, counts=None):
    """Pushes the first `counts` blocks of each stopped slot, and empties those slots."""
    counts = used if counts is None else counts
    blocks = block_tables[_leading(block_tables, counts) & stopped[:, None]]
    top = int(free_count[0])
    free_list[top : top + blocks.numel()] = blocks
    free_count += blocks.numel()
    block_tables[stopped] = -1
    used[stopped] = 0


def grant(takers, used, block_tables, free_list, free_count, depth=None):
    """Pops a block for each taker, from `depth` below the top of the free list."""
    slots = takers.nonzero()[:, 0]
    depth = torch.arange(slots.numel()) if depth is None else depth[slots]
    block_tables[slots, used[slots].long()] = free_list[int(free_count[0]) - 1 - depth]
    used[slots] += 1
    free_count -= slots.numel()
