"""Correct `recycle_blocks` kernels, all model-written."""

import numpy as np

from .shared import grant, release


def stack_in_slot_order(stopped, needs_block, used, block_tables, free_list, free_count):
    """Pushes all returned blocks on a stack, then pops in slot order."""
    release(stopped, used, block_tables, free_list, free_count)
    grant(needs_block & ~stopped, used, block_tables, free_list, free_count)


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
