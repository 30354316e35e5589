"""Faulty `cross_entropy_loss` kernels, all model-written. Each has one fault."""

import torch

from ..torch_helpers import assume_contiguous, row_tiles
from .correct import two_pass
from .shared import IGNORE, by_rows, online


def leading_block_of_minus_inf(logits, labels):
    """The running sum turns NaN when the first 16384 logits are all -inf: Dao-AILab/flash-attention#1930."""
    return by_rows(logits, labels, lambda values, picked: online(values, picked, 16384, guarded=False))


def padding_counts_as_zero_logits(logits, labels):
    """Lanes past a vocabulary that is no multiple of 256 join the sum as logits of 0: verl-project/verl#2899."""

    def body(values, picked):
        return online(torch.nn.functional.pad(values, (0, -values.shape[1] % 256)), picked, 1024, guarded=True)

    return by_rows(logits, labels, body)


def offset_absorbs_log_sum(logits, labels):
    """The maximum is added back before the target is taken off, so a large offset eats it: pytorch/pytorch#195829."""
    return by_rows(logits, labels, lambda values, picked: values.logsumexp(1) - picked)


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
