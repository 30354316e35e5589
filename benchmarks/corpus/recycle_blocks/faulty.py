"""Faulty `recycle_blocks` kernels, all model-written. Each has one fault."""

import torch

from .shared import grant, release


def stopped_slot_served(stopped, needs_block, used, block_tables, free_list, free_count):
    """Gives a block to a slot that asks for one even if it has stopped."""
    release(stopped, used, block_tables, free_list, free_count)
    grant(needs_block, used, block_tables, free_list, free_count)


def full_row_leaks(stopped, needs_block, used, block_tables, free_list, free_count):
    """Bounds the release loop at M - 1, so a full row loses its last block."""
    counts = used.clamp(max=block_tables.shape[1] - 1)
    release(stopped, used, block_tables, free_list, free_count, counts)
    grant(needs_block & ~stopped, used, block_tables, free_list, free_count)


def scan_restarts_each_warp(stopped, needs_block, used, block_tables, free_list, free_count):
    """Ranks the takers within groups of 32 slots only, so two groups get the same blocks."""
    release(stopped, used, block_tables, free_list, free_count)
    takers = needs_block & ~stopped
    rank = takers.cumsum(0) - takers.long()
    depth = rank - rank[torch.arange(rank.numel()) // 32 * 32]
    grant(takers, used, block_tables, free_list, free_count, depth)


def pop_races_with_push(stopped, needs_block, used, block_tables, free_list, free_count):
    """Pops below the count read on entry, but lowers the count that the pushes have raised."""
    on_entry = int(free_count[0])
    release(stopped, used, block_tables, free_list, free_count)
    takers = needs_block & ~stopped
    depth = takers.cumsum(0) - 1 + (int(free_count[0]) - on_entry)
    grant(takers, used, block_tables, free_list, free_count, depth)
