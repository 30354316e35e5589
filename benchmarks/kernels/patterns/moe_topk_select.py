"""Correct and faulty kernels for `moe_topk_select`.

Model-written from the contract alone, without sight of the generators.
"""

import numpy as np
import torch


def _softmax(logits, dtype=torch.float32):
    x = logits.to(dtype)
    exp = (x - x.amax(1, keepdim=True)).exp()
    return exp / exp.sum(1, keepdim=True)


def _biased(scores, bias):
    return scores if bias is None else scores + bias


def _best(scores, k):
    return scores.sort(dim=1, descending=True, stable=True).indices[:, :k]


def _finish(p, ids, renormalize, epsilon=1e-20):
    weights = p.gather(1, ids)
    if renormalize:
        weights = weights / (weights.sum(1, keepdim=True) + epsilon)
    return ids.int().contiguous(), weights.float()


def best_first(logits, bias, k, renormalize):
    """Works in float32, lists the best expert first, and gives ties to the lowest id."""
    p = _softmax(logits)
    return _finish(p, _best(_biased(p, bias), k), renormalize)


def shuffled(logits, bias, k, renormalize):
    """Works in float64, with tie-breaks and an order that change between calls."""
    rng = np.random.default_rng()
    p = _softmax(logits, torch.float64)
    visit = torch.from_numpy(rng.permutation(p.shape[1]))
    ids = visit[_biased(p, bias)[:, visit].topk(k, dim=1, sorted=False).indices]
    return _finish(p, torch.from_numpy(rng.permuted(ids.numpy(), axis=1)), renormalize)


def ids_sorted_without_weights(logits, bias, k, renormalize):
    """Sorts the ids for dispatch but not the weights, so experts get each other's weights."""
    ids, weights = best_first(logits, bias, k, renormalize)
    return ids.sort(dim=1).values, weights


def bias_added_to_logits(logits, bias, k, renormalize):
    """Ranks the experts by logit plus bias instead of probability plus bias."""
    return _finish(_softmax(logits), _best(_biased(logits.float(), bias), k), renormalize)


def tied_expert_repeated(logits, bias, k, renormalize):
    """Looks each winning score up again to find its id, so a tie names one expert twice."""
    p = _softmax(logits)
    scores, order = _biased(p, bias).sort(dim=1, descending=True, stable=True)
    rising = (-scores).contiguous()
    first = torch.searchsorted(rising, rising[:, :k].contiguous())
    return _finish(p, order.gather(1, first.clamp(max=p.shape[1] - 1)), renormalize)


def epsilon_too_large(logits, bias, k, renormalize):
    """Renormalizes with 1e-6 in place of 1e-20."""
    p = _softmax(logits)
    return _finish(p, _best(_biased(p, bias), k), renormalize, epsilon=1e-6)


CORRECT = [best_first, shuffled]
FAULTY = [ids_sorted_without_weights, bias_added_to_logits, tied_expert_repeated, epsilon_too_large]
