"""A scheduler's state between two steps. Each block is in one place: a row of the table, or the free list."""

from typing import Any

import numpy as np

from conformance import Draw

from .._decode_loop import Array, mix, some, within

POOLS = ("ample", "short", "short", "exact", "recovering", "recovering")
MOST_RESERVED = 2  # blocks that a request gets beyond those of its prompt
_CACHE_BLOCKS = 2**20


def inputs(draw: Draw) -> dict[str, Any]:
    B, R, S, L, M = draw.sizes("B", "R", "S", "L", "M")
    slots, reserved = draw["step_idx"], draw["encoder_decoder_block_num"].pick((0, 0, 1, MOST_RESERVED))
    prompt = mix(slots, 0.6, within(slots, 1, min(S, L - 1)), within(slots, 1, L - 1))
    longest = L - prompt
    cached = prompt + mix(slots, 0.2, longest, slots.uniform(0, L) % longest + 1) - 1
    # Only a request that has just filled a block needs another.
    cached = np.where(slots.flags(slots.pick((0.2, 0.6, 0.9))) & (cached // S * S >= prompt), cached // S * S, cached)
    own = -(-prompt // S) + reserved
    used = np.maximum(-(-cached // S) - own, 0)

    in_use = np.arange(B) < R
    evicted = slots.flags(slots.pick((0, 0.1, 0.3, 0.6))) & (used > 0) & in_use
    finished = some(draw["stop_flags"]) & ~evicted | ~in_use
    running = ~finished & ~evicted
    # Most finished requests gave their blocks back in an earlier step.
    cleared = finished & slots.flags(slots.pick((0.3, 0.9, 1) if draw.params["pool"] != "short" else (0.9, 1)))
    own, used = own * ~(cleared & (used > 0)), used * ~cleared
    held = own + used * ~evicted
    order = np.argsort(slots.distinct(0, B - 1))
    waiting = order[evicted[order]]

    needed = int(np.count_nonzero(running & (cached // S == held)))
    returned = used[finished & in_use].sum()
    free = _spare_blocks(draw, needed, used[running].sum(), used[waiting[::-1]] + 1) + needed - returned
    free = max(free, 0)
    total = free + held.sum() + 1
    blocks, tables = draw["free_list"].shaped(total).distinct(0, max(total, _CACHE_BLOCKS)), np.full((B, M), -1)
    tables[np.arange(M) < held[:, None]] = blocks[free:-1]
    room = max(free + used[~evicted].sum(), 1)  # just enough for every block that can come back
    return {
        "stop_flags": ~running,
        "seq_lens_this_time": running[:R].astype(int),
        "ori_seq_lens_encoder": prompt,
        "seq_lens_encoder": np.zeros(B, int),
        "seq_lens_decoder": cached * running,
        "block_tables": tables,
        "encoder_block_lens": own,
        "is_block_step": evicted,
        "step_block_list": np.append(waiting, np.full(B - len(waiting), -1)),
        "step_lens": len(waiting),
        "recover_block_list": draw["recover_block_list"].integers(-1, R - 1),
        "recover_lens": 0,
        "need_block_list": np.full(B, -1),
        "need_block_len": 0,
        "used_list_len": used,
        "free_list": blocks[:room],  # past its length it holds stale numbers, of blocks in use
        "free_list_len": free,
        "step_idx": cached - prompt + 1,
        "encoder_decoder_block_num": reserved,
    }


def _spare_blocks(draw: Draw, needed: int, evictable: int, wanted: Array) -> int:
    """Return how many blocks are left when each request has the one that it needs. A shortage is negative."""
    source = draw["free_list_len"].shaped(1, dtype=np.int64)
    if draw.params["pool"] == "short":
        most = min(needed, evictable)  # evictions must be able to cover it
        return -int(mix(source, 0.5, most, within(source, min(1, most), most))[0])
    if draw.params["pool"] == "recovering":
        count = within(source, min(1, len(wanted)), len(wanted))[0]
        return max(int(source.near(wanted[:count].sum())[0]), 0)
    return 0 if draw.params["pool"] == "exact" else int(wanted.sum() + source.integers(0, 100)[0])
