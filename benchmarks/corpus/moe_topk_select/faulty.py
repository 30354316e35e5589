"""Faulty `moe_topk_select` kernels, all model-written. Each has one fault."""

import torch

from .correct import best_first
from .shared import best, biased, finish, softmax


def ids_sorted_without_weights(logits, bias, k, renormalize):
    """Sorts the ids for dispatch but not the weights, so experts get each other's weights."""
    ids, weights = best_first(logits, bias, k, renormalize)
    return ids.sort(dim=1).values, weights


def bias_added_to_logits(logits, bias, k, renormalize):
    """Ranks the experts by logit plus bias instead of probability plus bias."""
    return finish(softmax(logits), best(biased(logits.float(), bias), k), renormalize)


def tied_expert_repeated(logits, bias, k, renormalize):
    """Looks each winning score up again to find its id, so a tie names one expert twice."""
    p = softmax(logits)
    scores, order = biased(p, bias).sort(dim=1, descending=True, stable=True)
    rising = (-scores).contiguous()
    first = torch.searchsorted(rising, rising[:, :k].contiguous())
    return finish(p, order.gather(1, first.clamp(max=p.shape[1] - 1)), renormalize)


def epsilon_too_large(logits, bias, k, renormalize):
    """Renormalizes with 1e-6 in place of 1e-20."""
    p = softmax(logits)
    return finish(p, best(biased(p, bias), k), renormalize, epsilon=1e-6)
