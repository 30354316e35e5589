"""What the correct and the faulty `paged_attention` kernels are built from."""

import numpy as np

from ..numpy_helpers import overhang, round_up, softmax, truncate_to_tf32, wide

PARTITION = 256
WIDE_PARTITION = 512


def with_fault(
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


class Configurable:
    """The correct kernel. A subclass plants one fault by changing one setting."""

    block_dtype = np.int32
    max_denominator = np.inf
    max_group = max_columns = max_partitions = tail_fill = None
    store_lanes = 1
    tf32 = keep_partitions = share_tails = False

    def __call__(
        self,
        query,
        key_cache,
        value_cache,
        block_table,
        context_lens,
        out,
        num_kv_heads,
        num_heads,
        scale_value,
    ):
        size = key_cache.shape[1]
        table = block_table.astype(self.block_dtype)
        partitions = -(-int(context_lens.max()) // WIDE_PARTITION)
        if self.keep_partitions and self.max_partitions is None:
            self.max_partitions = partitions
        tails = {}
        for t, length in enumerate(context_lens.tolist()):
            length = min(length, (self.max_partitions or partitions) * WIDE_PARTITION)
            if self.share_tails:
                last = (length - 1) // size
                length = tails.setdefault((last, table[t, last]), length)
            page, slot = np.divmod(np.arange(length), size)
            q = query[t].astype(np.float32).reshape(num_kv_heads, num_heads // num_kv_heads, -1)
            k = key_cache[table[t, page], slot].astype(np.float32)
            v = value_cache[table[t, page], slot].astype(np.float64)
            if self.tf32 and query.dtype == np.float32:
                q, k = truncate_to_tf32(q), truncate_to_tf32(k)
            scores = q.astype(np.float64) @ k.transpose(1, 2, 0) * scale_value
            if self.tail_fill is not None:
                padding = (0, 0), (0, 0), (0, round_up(length, size) - length)
                scores = np.pad(scores, padding, constant_values=self.tail_fill)
            p = np.exp(scores - scores.max(-1, keepdims=True))
            p /= np.minimum(p.sum(-1, keepdims=True), self.max_denominator)
            result = p[..., :length] @ v.transpose(1, 0, 2)
            heads = np.arange(num_heads).reshape(num_kv_heads, -1)[:, : self.max_group]
            out[t, heads, : self.max_columns] = result[:, : self.max_group, : self.max_columns]
        if partitions > 1 and self.store_lanes > 1:
            overhang(out, self.store_lanes)[:] = 0
