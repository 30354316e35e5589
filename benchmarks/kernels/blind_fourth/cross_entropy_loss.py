"""Kernels for `cross_entropy_loss`, model-written without sight of the generators."""

import math

import torch

from ..blind_third._shared import LN_2, LOG2_E, assume_contiguous, flush, lane_sum, row_tiles

IGNORE = -100


def _by_rows(logits, labels, body):
    """Run `body(rows, picked logits)`, both in float32, and zero the ignored rows."""
    loss = torch.empty(logits.shape[0], dtype=torch.float32)
    for rows in row_tiles(*logits.shape):
        values, targets = logits[rows].float(), labels[rows]
        picked = values.gather(1, targets.clamp(0, values.shape[1] - 1)[:, None])[:, 0]
        loss[rows] = body(values, picked).masked_fill(targets == IGNORE, 0)
    return loss


def _online(values, picked, width, guarded):
    peak, total = torch.full_like(picked, -math.inf), torch.zeros_like(picked)
    for block in values.split(width, 1):
        raised = torch.maximum(peak, block.amax(1))
        base = raised.masked_fill(raised == -math.inf, 0) if guarded else raised
        total = total * (peak - base).exp() + (block - base[:, None]).exp().sum(1)
        peak = raised
    return (peak - picked) + total.log()


def two_pass(logits, labels):
    def body(values, picked):
        peak = values.amax(1)
        return (values - peak[:, None]).exp().sum(1).log() - (picked - peak)

    return _by_rows(logits, labels, body)


def online_blocks(logits, labels):
    return _by_rows(logits, labels, lambda values, picked: _online(values, picked, 2048, guarded=True))


def base_two_lanes(logits, labels):
    def body(values, picked):
        peak = values.amax(1)
        weights = flush(((values - peak[:, None]) * LOG2_E).exp2())
        return lane_sum(weights, min(256, values.shape[1])).log2() * LN_2 + (peak - picked)

    return _by_rows(logits, labels, body)


def leading_block_of_minus_inf(logits, labels):
    """The running sum turns NaN when the first 16384 logits are all -inf: Dao-AILab/flash-attention#1930."""
    return _by_rows(logits, labels, lambda values, picked: _online(values, picked, 16384, guarded=False))


def padding_counts_as_zero_logits(logits, labels):
    """Lanes past a vocabulary that is no multiple of 256 join the sum as logits of 0: verl-project/verl#2899."""

    def body(values, picked):
        return _online(torch.nn.functional.pad(values, (0, -values.shape[1] % 256)), picked, 1024, guarded=True)

    return _by_rows(logits, labels, body)


def offset_absorbs_log_sum(logits, labels):
    """The maximum is added back before the target is taken off, so a large offset eats it: pytorch/pytorch#195829."""
    return _by_rows(logits, labels, lambda values, picked: values.logsumexp(1) - picked)


def unit_stride_labels_and_columns(logits, labels):
    """Labels and vocabulary columns are read with unit stride: unslothai/unsloth#10713."""
    columns = assume_contiguous(logits)
    columns.strides = (logits.stride(0), 1)
    return two_pass(columns, assume_contiguous(labels))


def gradient_stored_over_logits(logits, labels):
    """The forward pass leaves the gradient in the caller's logits: linkedin/Liger-Kernel#273."""
    loss = two_pass(logits, labels)
    for rows in row_tiles(*logits.shape):
        targets = labels[rows, None]
        gradient = logits[rows].float().softmax(1) - (torch.arange(logits.shape[1]) == targets).float()
        logits[rows] = gradient.masked_fill(targets == IGNORE, 0)
    return loss


FAULTY = [
    leading_block_of_minus_inf,
    padding_counts_as_zero_logits,
    offset_absorbs_log_sum,
    unit_stride_labels_and_columns,
    gradient_stored_over_logits,
]
CORRECT = [two_pass, online_blocks, base_two_lanes]
