"""Faulty `topk_softmax_ids` kernels, all model-written. Each has one fault."""

import torch

from ..torch_helpers import Pointer
from .shared import ordered, run, stable, top_ids


def padded_rows_ignored(gating, k):
    """Rows are taken to be E apart, though they may be padded: vllm-project/vllm#57823."""
    return run(Pointer(gating, strides=(gating.shape[1], 1)) if gating.stride(1) == 1 else gating, k)


def nan_softmax_repeats_zero(gating, k):
    """A NaN or +inf logit makes the softmax all NaN, and every pick is expert 0: vllm-project/vllm#39391."""

    def select(scores, k):
        return top_ids(scores, k).masked_fill(~scores.amax(1, keepdim=True).isfinite(), 0)

    return run(gating, k, select)


def padding_beats_minus_infinity(gating, k):
    """Up to 32 experts, idle lanes hold -FLT_MAX and outrank logits of -inf: microsoft/onnxruntime#28980."""
    E = gating.shape[1]

    def select(scores, k):
        ids = stable(torch.nn.functional.pad(scores, (0, 32 - E), value=torch.finfo(torch.float32).min), k)
        return ids.masked_fill(ids >= E, torch.iinfo(torch.int32).max)

    return run(gating, k, select if E <= 32 else top_ids)


def tie_break_reorders(gating, k):
    """Ties are broken by taking 3e-7 * id off the sigmoid scores, which swaps close ones: sgl-project/sglang#31768."""
    return run(gating, k, lambda scores, k: top_ids(torch.sigmoid(scores) - 3e-7 * torch.arange(scores.shape[1]), k))


def radix_bucket_overflows(gating, k):
    """Radix select keeps only 4096 candidates of the bucket that holds the k-th value: sgl-project/sglang#36807."""

    def select(scores, k):
        bucket = ordered(scores.half()) >> 8
        boundary = bucket == bucket.gather(1, top_ids(scores, k)[:, -1:])
        return top_ids(scores.masked_fill(boundary & (boundary.cumsum(1) > 4096), -torch.inf), k)

    return run(gating, k, select if gating.shape[1] > 4096 else top_ids)
