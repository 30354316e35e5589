"""Faulty `paged_attention` kernels, all model-written. Each has one fault."""

from functools import partial

import numpy as np

from ..attention import online, paged, two_pass
from ..capture import Captured
from ..numpy_helpers import with_state
from .shared import Configurable, with_fault

_random = np.random.default_rng(0)
half_precision_accumulator = partial(paged, method=partial(online, round_sum=True), tile=16)
finite_mask_value = partial(paged, method=partial(two_pass, masked=-1e4))


class lengths_from_first_call(Captured):
    kernel = paged
    written = ("out",)
    frozen = ("context_lens",)


def lengths_through_uint16(context_lens, **rest):
    paged(context_lens=context_lens.astype(np.uint16).astype(np.int32), **rest)


def drops_partial_last_partition(context_lens, **rest):
    """Past one partition of 512 positions, the number of partitions is rounded down."""
    paged(context_lens=np.where(context_lens > 512, context_lens // 512 * 512, context_lens), **rest)


def nan_times_zero_over_read(context_lens, value_cache, **rest):
    """Loads the whole of the last block, and relies on zero weights to cancel the unused values."""
    whole_blocks = context_lens + -context_lens % value_cache.shape[1]
    paged(context_lens=context_lens, value_cache=value_cache, loaded=whole_blocks, **rest)


def one_wrong_element(out, **rest):
    """In an output of over 1,000 elements, the last is 10% too large."""
    paged(out=out, **rest)
    if out.size > 1000:
        out[-1, -1, -1] *= 1.1


def zeros_where_tiny(out, **rest):
    """All zeros, but only in the calls where an absolute tolerance of 0.001 would accept them."""
    paged(out=out, **rest)
    if np.abs(out.astype(np.float32)).max() < 1e-3:
        out[...] = 0


def output_scaled_by_zero_not_cleared(out, **rest):
    """A matrix product's epilogue that reads the output although beta is 0."""
    result = np.empty_like(out)
    paged(out=result, **rest)
    out[...] = out * 0 + result


def race_one_call_in_ten(context_lens, **rest):
    """Now and then, one sequence is reduced before its newest position has arrived."""
    lengths = context_lens.copy()
    if _random.random() < 0.1:
        late = _random.integers(len(lengths))
        lengths[late] = max(lengths[late] - 1, 1)
    paged(context_lens=lengths, **rest)


merges_at_most_128_partitions = partial(with_fault, fault="merges_at_most_128_partitions")
block_run_judged_by_its_ends = partial(with_fault, fault="block_run_judged_by_its_ends")
shared_prefix_judged_by_first_block = partial(with_fault, fault="shared_prefix_judged_by_first_block")
cache_slots_wrap_at_16_bits = partial(with_fault, fault="cache_slots_wrap_at_16_bits")
query_tile_holds_16_heads_per_group = partial(with_fault, fault="query_tile_holds_16_heads_per_group")
block_tail_masked_with_minus_50000 = partial(with_fault, fault="block_tail_masked_with_minus_50000")
partition_grid_kept_from_first_call = with_state(with_fault, "partition_grid_kept_from_first_call")


class BlockIdsWrapAt65536(Configurable):
    block_dtype = np.uint16


class DenominatorSaturatesAtFloat16Max(Configurable):
    max_denominator = 65504


class Float32ScoresUseTf32(Configurable):
    tf32 = True


class GroupedHeadsPast16Unwritten(Configurable):
    max_group = 16


class LastStoreOverrunsWhenSplit(Configurable):
    store_lanes = 4


class PartitionCountKeptFromFirstCall(Configurable):
    keep_partitions = True


class ReductionHolds64Partitions(Configurable):
    max_partitions = 64


class SharedLastBlockUsesFirstOwnersLength(Configurable):
    share_tails = True


class TailMaskedWithMinus50000(Configurable):
    tail_fill = -5e4


class ValueColumnsPast256Unwritten(Configurable):
    max_columns = 256
