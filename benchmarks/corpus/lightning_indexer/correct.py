"""Correct `lightning_indexer` kernels, all model-written."""

from functools import partial

import numpy as np

from ..capture import Captured
from .shared import Configurable, by_sorting, index, weighted_sum, with_fault

_random = np.random.default_rng(0)


def _head_by_head(factors, terms, k_scale, step=1):
    return np.cumsum((factors[:, :, None] * terms)[:, ::step], axis=1)[:, -1] * k_scale


def _latest_first(scores, count):
    return np.argsort(scores, kind="stable")[::-1][:count]


def _shuffled(scores, count):
    arrival = _random.permutation(len(scores))
    return _random.permutation(arrival[by_sorting(scores[arrival], count)])


def _by_threshold(scores, count):
    cut = np.partition(scores, -count)[-count]
    above, level = np.flatnonzero(scores > cut), np.flatnonzero(scores == cut)
    return np.union1d(above, level[: count - len(above)])


def _by_merging(scores, count, tile=96):
    starts = range(0, len(scores), tile)
    finalists = np.concatenate([start + _latest_first(scores[start : start + tile], count) for start in starts])
    return finalists[np.argpartition(scores[finalists], -count)[-count:]]


earliest_wins_ties = partial(index, select=by_sorting)
latest_wins_ties = partial(index, select=_latest_first)
order_and_ties_vary_by_call = partial(index, select=_shuffled)
threshold_in_position_order = partial(index, select=_by_threshold)
split_and_merged = partial(index, select=_by_merging)
heads_in_order = partial(index, combine=_head_by_head)
heads_in_reverse = partial(index, combine=partial(_head_by_head, step=-1))
float64_throughout = partial(index, combine=partial(weighted_sum, wide=np.float64))


class captured_and_refreshed(Captured):
    kernel = index
    written = ("topk_res",)


float64_row_by_row = partial(with_fault, fault=None)
float64_merged_chunks = Configurable
