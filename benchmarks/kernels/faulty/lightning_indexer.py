"""Faulty `lightning_indexer` kernels, all model-written. Each has one fault."""

from functools import partial

import numpy as np

from ..indexer import by_sorting, index, rounded_terms, to_half, weighted_sum

__all__ = [
    "at_most_1024_from_each_tile",
    "dots_through_int16",
    "dropped_causal_offset",
    "first_token_weights_serve_all",
    "one_duplicate_index",
    "padding_never_written",
    "positions_through_uint16",
    "scores_rounded_to_float16",
    "terms_not_rounded",
    "ties_crowd_out_better_scores",
]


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
