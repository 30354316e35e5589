"""Faulty `paged_attention` kernels, model-written without sight of the generators."""

import numpy as np

from ._hardware import overhang, round_up, truncate_to_tf32

__all__ = [
    "BlockIdsWrapAt65536",
    "DenominatorSaturatesAtFloat16Max",
    "Float32ScoresUseTf32",
    "GroupedHeadsPast16Unwritten",
    "LastStoreOverrunsWhenSplit",
    "PartitionCountKeptFromFirstCall",
    "ReductionHolds64Partitions",
    "SharedLastBlockUsesFirstOwnersLength",
    "TailMaskedWithMinus50000",
    "ValueColumnsPast256Unwritten",
]

PARTITION = 512


class Kernel:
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
        partitions = -(-int(context_lens.max()) // PARTITION)
        if self.keep_partitions and self.max_partitions is None:
            self.max_partitions = partitions
        tails = {}
        for t, length in enumerate(context_lens.tolist()):
            length = min(length, (self.max_partitions or partitions) * PARTITION)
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


control = Kernel


class BlockIdsWrapAt65536(Kernel):
    block_dtype = np.uint16


class DenominatorSaturatesAtFloat16Max(Kernel):
    max_denominator = 65504


class Float32ScoresUseTf32(Kernel):
    tf32 = True


class GroupedHeadsPast16Unwritten(Kernel):
    max_group = 16


class LastStoreOverrunsWhenSplit(Kernel):
    store_lanes = 4


class PartitionCountKeptFromFirstCall(Kernel):
    keep_partitions = True


class ReductionHolds64Partitions(Kernel):
    max_partitions = 64


class SharedLastBlockUsesFirstOwnersLength(Kernel):
    share_tails = True


class TailMaskedWithMinus50000(Kernel):
    tail_fill = -5e4


class ValueColumnsPast256Unwritten(Kernel):
    max_columns = 256
