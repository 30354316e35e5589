"""Correct `apply_token_bitmask` kernels, all model-written."""

import math

import torch

from ..torch_helpers import bits, refuse_overlap, tiles
from .shared import apply


def word_per_thread(logits, bitmask):
    refuse_overlap(logits)
    apply(logits, bitmask)


def bytewise_integer_select(logits, bitmask):
    refuse_overlap(logits)
    raw, minus_inf = bits(logits), bits(torch.tensor([-math.inf], dtype=logits.dtype)).item()
    flags = torch.tensor([1 << bit for bit in range(8)], dtype=torch.uint8)
    for rows, words in tiles(*bitmask.shape, cost=32):
        packed = bitmask[rows, words]
        octets = torch.stack([(packed >> shift) & 255 for shift in (0, 8, 16, 24)], 2).to(torch.uint8)
        window = raw[rows, 32 * words.start : 32 * words.stop]
        window.masked_fill_((octets[..., None] & flags).flatten(1)[:, : window.shape[1]] == 0, minus_inf)
