"""Faulty `lightning_indexer` kernels, all model-written. Each has one fault."""

from functools import partial

import numpy as np

from ..numpy_helpers import with_state
from .shared import Configurable, by_sorting, index, rounded_terms, to_half, weighted_sum, with_fault


def _with_duplicate(scores, count):
    """In a selection of over 256, the last pick repeats the one before it."""
    chosen = by_sorting(scores, count)
    if count > 256:
        chosen[-1] = chosen[-2]
    return chosen


def _first_to_reach_the_cut(scores, count):
    return np.flatnonzero(scores >= np.partition(scores, -count)[-count])[:count]


def _from_capped_tiles(scores, count, tile=2048, cap=1024):
    """A tile's best are enough only while the selection is spread out. The others fill any places left."""
    ranked = by_sorting(scores, len(scores))
    spilled = np.concatenate([ranked[ranked // tile == number][cap:] for number in range(-(-len(scores) // tile))])
    return ranked[np.argsort(np.isin(ranked, spilled), kind="stable")[:count]]


dropped_causal_offset = partial(index, causal=False)
padding_never_written = partial(index, pad=False)
one_duplicate_index = partial(index, select=_with_duplicate)
ties_crowd_out_better_scores = partial(index, select=_first_to_reach_the_cut)
at_most_1024_from_each_tile = partial(index, select=_from_capped_tiles)
positions_through_uint16 = partial(index, select=lambda scores, count: by_sorting(scores, count).astype(np.uint16))
dots_through_int16 = partial(index, activate=lambda dots: rounded_terms(dots.clip(-32768, 32767)))
terms_not_rounded = partial(index, activate=lambda dots: np.maximum(dots, 0) / 2048)
scores_rounded_to_float16 = partial(index, combine=lambda *parts: to_half(weighted_sum(*parts)))
first_token_weights_serve_all = partial(index, combine=lambda factors, *rest: weighted_sum(factors[:1], *rest))
radix_keys_reverse_negative_scores = partial(with_fault, fault="radix_keys_reverse_negative_scores")
ties_at_the_cut_displace_better_scores = partial(with_fault, fault="ties_at_the_cut_displace_better_scores")
chunks_nominate_twice_their_share = partial(with_fault, fault="chunks_nominate_twice_their_share")
subnormal_head_gains_flush_to_zero = partial(with_fault, fault="subnormal_head_gains_flush_to_zero")
logits_round_ties_upward = partial(with_fault, fault="logits_round_ties_upward")
positions_wrap_at_16_bits = partial(with_fault, fault="positions_wrap_at_16_bits")
key_scales_cached_by_address = with_state(with_fault, "key_scales_cached_by_address")


class CausalLimitNeverLeavesLastBlock(Configurable):
    mask_last_block_only = True


class ChunksForwardOnly1024Candidates(Configurable):
    max_candidates = 1024


class DotSaturatesBeforeDivision(Configurable):
    max_dot = 65504


class HeadsPast64Ignored(Configurable):
    max_heads = 64


class Int8MinimumClampedToMinus127(Configurable):
    min_key = -127


class KeyScalesKeptFromFirstCall(Configurable):
    keep_scales = True


class PaddingStopsAt1024Entries(Configurable):
    max_padding = 1024


class PositionsWrapAt65536(Configurable):
    position_dtype = np.uint16


class ScoresRankedInFloat16(Configurable):
    score_dtype = np.float16


class SubnormalWeightsFlushed(Configurable):
    min_weight = 2**-14
