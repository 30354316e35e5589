"""Correct `cross_entropy_loss` kernels, all model-written."""

from ..torch_helpers import LN_2, LOG2_E, flush, lane_sum
from .shared import by_rows, online


def two_pass(logits, labels):
    def body(values, picked):
        peak = values.amax(1)
        return (values - peak[:, None]).exp().sum(1).log() - (picked - peak)

    return by_rows(logits, labels, body)


def online_blocks(logits, labels):
    return by_rows(logits, labels, lambda values, picked: online(values, picked, 2048, guarded=True))


def base_two_lanes(logits, labels):
    def body(values, picked):
        peak = values.amax(1)
        weights = flush(((values - peak[:, None]) * LOG2_E).exp2())
        return lane_sum(weights, min(256, values.shape[1])).log2() * LN_2 + (peak - picked)

    return by_rows(logits, labels, body)
