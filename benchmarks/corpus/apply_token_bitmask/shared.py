"""What the correct and the faulty `apply_token_bitmask` kernels are built from."""

import math

import torch

from ..torch_helpers import tiles


def apply(logits, bitmask):
    """Unpack whole words. Either argument may be a Pointer."""
    for rows, words in tiles(*bitmask.shape, cost=32):
        columns = slice(32 * words.start, min(32 * words.stop, logits.shape[1]))
        allowed = (bitmask[rows, words][..., None] >> torch.arange(32, dtype=torch.int32)) & 1
        masked = allowed.flatten(1)[:, : columns.stop - columns.start] == 0
        logits[rows, columns] = logits[rows, columns].masked_fill(masked, -math.inf)
