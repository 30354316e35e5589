"""Correct and faulty kernels for `recycle_blocks`.

Model-written from the contract alone, without sight of the generators.
"""

import numpy as np
import torch


def _leading(block_tables, counts):
    return torch.arange(block_tables.shape[1]) < counts[:, None]


def _release(stopped, used, block_tables, free_list, free_count, counts=None):
    """Pushes the first `counts` blocks of each stopped slot, and empties those slots."""
    counts = used if counts is None else counts
    blocks = block_tables[_leading(block_tables, counts) & stopped[:, None]]
    top = int(free_count[0])
    free_list[top : top + blocks.numel()] = blocks
    free_count += blocks.numel()
    block_tables[stopped] = -1
    used[stopped] = 0


def _grant(takers, used, block_tables, free_list, free_count, depth=None):
    """Pops a block for each taker, from `depth` below the top of the free list."""
    slots = takers.nonzero()[:, 0]
    depth = torch.arange(slots.numel()) if depth is None else depth[slots]
    block_tables[slots, used[slots].long()] = free_list[int(free_count[0]) - 1 - depth]
    used[slots] += 1
    free_count -= slots.numel()


def stack_in_slot_order(stopped, needs_block, used, block_tables, free_list, free_count):
    """Pushes all returned blocks on a stack, then pops in slot order."""
    _release(stopped, used, block_tables, free_list, free_count)
    _grant(needs_block & ~stopped, used, block_tables, free_list, free_count)


def shuffled_pool(stopped, needs_block, used, block_tables, free_list, free_count):
    """Deals the unowned blocks in a new order on each call, and leaves garbage past the count."""
    rng = np.random.default_rng()
    tables, lengths, free = block_tables.numpy(), used.numpy(), free_list.numpy()
    done = stopped.numpy()
    tables[done] = -1
    lengths[done] = 0
    unowned = np.ones(free.size, dtype=bool)
    unowned[tables[tables >= 0]] = False
    pool = rng.permutation(np.flatnonzero(unowned))
    slots = np.flatnonzero(needs_block.numpy() & ~done)
    tables[slots, lengths[slots]] = pool[: slots.size]
    lengths[slots] += 1
    left = pool.size - slots.size
    plausible = rng.integers(-1, free.size + 1, free.size)
    wild = rng.integers(-(2**31), 2**31, free.size)
    free[:] = np.where(rng.random(free.size) < 0.5, plausible, wild)
    free[:left] = pool[slots.size :]
    free_count[0] = left


def stopped_slot_served(stopped, needs_block, used, block_tables, free_list, free_count):
    """Gives a block to a slot that asks for one even if it has stopped."""
    _release(stopped, used, block_tables, free_list, free_count)
    _grant(needs_block, used, block_tables, free_list, free_count)


def full_row_leaks(stopped, needs_block, used, block_tables, free_list, free_count):
    """Bounds the release loop at M - 1, so a full row loses its last block."""
    counts = used.clamp(max=block_tables.shape[1] - 1)
    _release(stopped, used, block_tables, free_list, free_count, counts)
    _grant(needs_block & ~stopped, used, block_tables, free_list, free_count)


def scan_restarts_each_warp(stopped, needs_block, used, block_tables, free_list, free_count):
    """Ranks the takers within groups of 32 slots only, so two groups get the same blocks."""
    _release(stopped, used, block_tables, free_list, free_count)
    takers = needs_block & ~stopped
    rank = takers.cumsum(0) - takers.long()
    depth = rank - rank[torch.arange(rank.numel()) // 32 * 32]
    _grant(takers, used, block_tables, free_list, free_count, depth)


def pop_races_with_push(stopped, needs_block, used, block_tables, free_list, free_count):
    """Pops below the count read on entry, but lowers the count that the pushes have raised."""
    on_entry = int(free_count[0])
    _release(stopped, used, block_tables, free_list, free_count)
    takers = needs_block & ~stopped
    depth = takers.cumsum(0) - 1 + (int(free_count[0]) - on_entry)
    _grant(takers, used, block_tables, free_list, free_count, depth)


CORRECT = [stack_in_slot_order, shuffled_pool]
FAULTY = [stopped_slot_served, full_row_leaks, scan_restarts_each_warp, pop_races_with_push]
