"""Faulty and correct topk_softmax_ids kernels, model-written without sight of the generators."""

import torch

from ._shared import Pointer, bits, row_tiles


def _select(scores, k):
    return torch.topk(scores, k, dim=1).indices


def _stable(scores, k):
    return torch.sort(scores, dim=1, descending=True, stable=True).indices[:, :k]


def _ordered(values):
    """Map floats to integers of the same order."""
    words = bits(values)
    return torch.where(words < 0, words ^ torch.iinfo(words.dtype).max, words).long()


def _run(gating, k, select=_select):
    T, E = gating.shape
    ids = torch.empty((T, k), dtype=torch.int32)
    for rows in row_tiles(T, E):
        ids[rows] = select(gating[rows].float(), k)
    return ids


def padded_rows_ignored(gating, k):
    """Rows are taken to be E apart, though they may be padded: vllm-project/vllm#57823."""
    return _run(Pointer(gating, strides=(gating.shape[1], 1)) if gating.stride(1) == 1 else gating, k)


def nan_softmax_repeats_zero(gating, k):
    """A NaN or +inf logit makes the softmax all NaN, and every pick is expert 0: vllm-project/vllm#39391."""

    def select(scores, k):
        return _select(scores, k).masked_fill(~scores.amax(1, keepdim=True).isfinite(), 0)

    return _run(gating, k, select)


def padding_beats_minus_infinity(gating, k):
    """Up to 32 experts, idle lanes hold -FLT_MAX and outrank logits of -inf: microsoft/onnxruntime#28980."""
    E = gating.shape[1]

    def select(scores, k):
        ids = _stable(torch.nn.functional.pad(scores, (0, 32 - E), value=torch.finfo(torch.float32).min), k)
        return ids.masked_fill(ids >= E, torch.iinfo(torch.int32).max)

    return _run(gating, k, select if E <= 32 else _select)


def tie_break_reorders(gating, k):
    """Ties are broken by taking 3e-7 * id off the sigmoid scores, which swaps close ones: sgl-project/sglang#31768."""
    return _run(gating, k, lambda scores, k: _select(torch.sigmoid(scores) - 3e-7 * torch.arange(scores.shape[1]), k))


def radix_bucket_overflows(gating, k):
    """Radix select keeps only 4096 candidates of the bucket that holds the k-th value: sgl-project/sglang#36807."""

    def select(scores, k):
        bucket = _ordered(scores.half()) >> 8
        boundary = bucket == bucket.gather(1, _select(scores, k)[:, -1:])
        return _select(scores.masked_fill(boundary & (boundary.cumsum(1) > 4096), -torch.inf), k)

    return _run(gating, k, select if gating.shape[1] > 4096 else _select)


def unsorted_selection(gating, k):
    """Select on the logits, and return the ids in no particular order."""
    return _run(gating, k, lambda scores, k: torch.topk(scores, k, dim=1, sorted=False).indices)


def packed_keys(gating, k):
    """Pack the logit's bits and the id into one integer, so that the higher id wins a tie."""

    def select(scores, k):
        keys = _ordered(scores) << 32 | torch.arange(scores.shape[1])
        return torch.topk(keys, k, dim=1).values & 0xFFFFFFFF

    return _run(gating, k, select)


def ascending_ids(gating, k):
    """Sort stably, so that the lower id wins a tie, and return the winners in the order of their ids."""
    return _run(gating, k, lambda scores, k: _stable(scores, k).sort(1).values)


FAULTY = [
    padded_rows_ignored,
    nan_softmax_repeats_zero,
    padding_beats_minus_infinity,
    tie_break_reorders,
    radix_bucket_overflows,
]
CORRECT = [unsorted_selection, packed_keys, ascending_ids]
