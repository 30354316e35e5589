"""Correct `apply_repetition_penalty` kernels, all model-written."""

import torch

from ..torch_helpers import tiles
from .shared import penalised, run


def divide_or_multiply(logits, prompt_mask, output_mask, penalties):
    """Compute both branches in float32, and select."""
    run(logits, prompt_mask, output_mask, penalties)


def reciprocal_factor(logits, prompt_mask, output_mask, penalties):
    """Multiply by the penalty or by its float32 reciprocal."""
    run(logits, prompt_mask, output_mask, penalties, lambda v, p: v * torch.where(v > 0, p.reciprocal(), p))


def sparse_update(logits, prompt_mask, output_mask, penalties):
    """Gather the seen logits, and store only those."""
    for tile in tiles(*logits.shape):
        rows, cols = torch.nonzero(prompt_mask[tile] | output_mask[tile], as_tuple=True)
        logits[tile][rows, cols] = penalised(logits[tile][rows, cols], penalties[tile[0]][rows])
