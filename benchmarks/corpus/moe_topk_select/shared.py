"""What the correct and the faulty `moe_topk_select` kernels are built from."""

import torch


def softmax(logits, dtype=torch.float32):
    x = logits.to(dtype)
    exp = (x - x.amax(1, keepdim=True)).exp()
    return exp / exp.sum(1, keepdim=True)


def biased(scores, bias):
    return scores if bias is None else scores + bias


def best(scores, k):
    return scores.sort(dim=1, descending=True, stable=True).indices[:, :k]


def finish(p, ids, renormalize, epsilon=1e-20):
    weights = p.gather(1, ids)
    if renormalize:
        weights = weights / (weights.sum(1, keepdim=True) + epsilon)
    return ids.int().contiguous(), weights.float()
