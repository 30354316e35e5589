"""Correct `moe_topk_select` kernels, all model-written."""

import numpy as np
import torch

from .shared import best, biased, finish, softmax


def best_first(logits, bias, k, renormalize):
    """Works in float32, lists the best expert first, and gives ties to the lowest id."""
    p = softmax(logits)
    return finish(p, best(biased(p, bias), k), renormalize)


def shuffled(logits, bias, k, renormalize):
    """Works in float64, with tie-breaks and an order that change between calls."""
    rng = np.random.default_rng()
    p = softmax(logits, torch.float64)
    visit = torch.from_numpy(rng.permutation(p.shape[1]))
    ids = visit[biased(p, bias)[:, visit].topk(k, dim=1, sorted=False).indices]
    return finish(p, torch.from_numpy(rng.permuted(ids.numpy(), axis=1)), renormalize)
