"""Faulty `paged_attention` kernels, all model-written. Each has one fault."""

from functools import partial

import numpy as np

from ..attention import online, paged, two_pass
from ..capture import Captured

__all__ = [
    "drops_partial_last_partition",
    "finite_mask_value",
    "half_precision_accumulator",
    "lengths_from_first_call",
    "lengths_through_uint16",
    "nan_times_zero_over_read",
    "one_wrong_element",
    "output_scaled_by_zero_not_cleared",
    "race_one_call_in_ten",
    "zeros_where_tiny",
]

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
