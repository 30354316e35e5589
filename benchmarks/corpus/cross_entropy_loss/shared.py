"""What the correct and the faulty `cross_entropy_loss` kernels are built from."""

import math

import torch

from ..torch_helpers import row_tiles

IGNORE = -100


def by_rows(logits, labels, body):
    """Run `body(rows, picked logits)`, both in float32, and zero the ignored rows."""
    loss = torch.empty(logits.shape[0], dtype=torch.float32)
    for rows in row_tiles(*logits.shape):
        values, targets = logits[rows].float(), labels[rows]
        picked = values.gather(1, targets.clamp(0, values.shape[1] - 1)[:, None])[:, 0]
        loss[rows] = body(values, picked).masked_fill(targets == IGNORE, 0)
    return loss


def online(values, picked, width, guarded):
    peak, total = torch.full_like(picked, -math.inf), torch.zeros_like(picked)
    for block in values.split(width, 1):
        raised = torch.maximum(peak, block.amax(1))
        base = raised.masked_fill(raised == -math.inf, 0) if guarded else raised
        total = total * (peak - base).exp() + (block - base[:, None]).exp().sum(1)
        peak = raised
    return (peak - picked) + total.log()
