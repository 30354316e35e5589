"""Correct `topk_softmax_ids` kernels, all model-written."""

import torch

from .shared import ordered, run, stable


def unsorted_selection(gating, k):
    """Select on the logits, and return the ids in no particular order."""
    return run(gating, k, lambda scores, k: torch.topk(scores, k, dim=1, sorted=False).indices)


def packed_keys(gating, k):
    """Pack the logit's bits and the id into one integer, so that the higher id wins a tie."""

    def select(scores, k):
        keys = ordered(scores) << 32 | torch.arange(scores.shape[1])
        return torch.topk(keys, k, dim=1).values & 0xFFFFFFFF

    return run(gating, k, select)


def ascending_ids(gating, k):
    """Sort stably, so that the lower id wins a tie, and return the winners in the order of their ids."""
    return run(gating, k, lambda scores, k: stable(scores, k).sort(1).values)
