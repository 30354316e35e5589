"""Faulty `paged_attention` kernels, model-written without sight of the generators."""

import numpy as np

from ._faults import plant, softmax, wide

PARTITION = 256


def control(
    query,
    key_cache,
    value_cache,
    block_table,
    context_lens,
    out,
    num_kv_heads,
    num_heads,
    scale_value,
    fault=None,
    state=None,
):
    block_size, group = key_cache.shape[1], num_heads // num_kv_heads
    keys, values = (x.reshape(-1, *x.shape[2:]) for x in (key_cache, value_cache))
    lengths = context_lens.reshape(-1).astype(np.int64)
    if fault == "merges_at_most_128_partitions":
        lengths = np.minimum(lengths, 128 * PARTITION)
    if fault == "partition_grid_kept_from_first_call":
        grid = state.setdefault("grid", -(-lengths.max() // PARTITION))
        lengths = np.minimum(lengths, grid * PARTITION)

    previous = []
    for t, length in enumerate(lengths):
        blocks = block_table[t, : -(-length // block_size)].astype(np.int64)
        if fault == "block_run_judged_by_its_ends" and blocks[-1] - blocks[0] == len(blocks) - 1:
            blocks = np.arange(blocks[0], blocks[-1] + 1)
        if fault == "shared_prefix_judged_by_first_block":
            # Every full block that both sequences have is taken to be common.
            full = length // block_size
            common = min(full, len(previous))
            if common and previous[0] == blocks[0]:
                blocks[:common] = previous[:common]
            previous = blocks[:full]

        positions = np.arange(length)
        slots = blocks[positions // block_size] * block_size + positions % block_size
        if fault == "cache_slots_wrap_at_16_bits":
            slots %= 1 << 16
        q, k, v = wide(query[t].reshape(num_kv_heads, group, -1), keys[slots], values[slots])
        if fault == "query_tile_holds_16_heads_per_group":
            q = q[:, np.arange(group) % 16]
        scores = scale_value * (q @ k.transpose(1, 2, 0))
        if fault == "block_tail_masked_with_minus_50000":
            tail = -length % block_size
            scores = np.pad(scores, ((0, 0), (0, 0), (0, tail)), constant_values=-5e4)
            v = np.pad(v, ((0, tail), (0, 0), (0, 0)))
        out[t] = (softmax(scores) @ v.swapaxes(0, 1)).reshape(num_heads, -1).astype(out.dtype)


KERNELS = plant(
    control,
    "merges_at_most_128_partitions",
    "block_run_judged_by_its_ends",
    "shared_prefix_judged_by_first_block",
    "cache_slots_wrap_at_16_bits",
    "query_tile_holds_16_heads_per_group",
    "block_tail_masked_with_minus_50000",
    stateful=["partition_grid_kept_from_first_call"],
)
globals().update(KERNELS)
__all__ = list(KERNELS)
