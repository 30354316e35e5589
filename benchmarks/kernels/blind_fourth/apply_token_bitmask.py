"""Kernels for `apply_token_bitmask`, model-written without sight of the generators."""

import math

import torch

from ..blind_third._shared import Pointer, bits, tiles


def _refuse_overlap(tensor):
    if any(size > 1 and stride == 0 for size, stride in zip(tensor.shape, tensor.stride(), strict=True)):
        raise ValueError("cannot update a broadcast tensor in place")


def _apply(logits, bitmask):
    """Unpack whole words. Either argument may be a Pointer."""
    for rows, words in tiles(*bitmask.shape, cost=32):
        columns = slice(32 * words.start, min(32 * words.stop, logits.shape[1]))
        allowed = (bitmask[rows, words][..., None] >> torch.arange(32, dtype=torch.int32)) & 1
        masked = allowed.flatten(1)[:, : columns.stop - columns.start] == 0
        logits[rows, columns] = logits[rows, columns].masked_fill(masked, -math.inf)


def word_per_thread(logits, bitmask):
    _refuse_overlap(logits)
    _apply(logits, bitmask)


def bytewise_integer_select(logits, bitmask):
    _refuse_overlap(logits)
    raw, minus_inf = bits(logits), bits(torch.tensor([-math.inf], dtype=logits.dtype)).item()
    flags = torch.tensor([1 << bit for bit in range(8)], dtype=torch.uint8)
    for rows, words in tiles(*bitmask.shape, cost=32):
        packed = bitmask[rows, words]
        octets = torch.stack([(packed >> shift) & 255 for shift in (0, 8, 16, 24)], 2).to(torch.uint8)
        window = raw[rows, 32 * words.start : 32 * words.stop]
        window.masked_fill_((octets[..., None] & flags).flatten(1)[:, : window.shape[1]] == 0, minus_inf)


def logits_rows_at_vocab_pitch(logits, bitmask):
    """Rows of logits are taken to be V apart, whatever their stride: mlc-ai/xgrammar#390."""
    _apply(Pointer(logits, strides=(logits.shape[1], logits.stride(1))), bitmask)


def bitmask_rows_taken_as_compact(logits, bitmask):
    """Rows of the bitmask are taken to be W apart, whatever their stride: mlc-ai/xgrammar#699."""
    _apply(logits, Pointer(bitmask, strides=(bitmask.shape[1], bitmask.stride(1))))


def row_strides_swapped(logits, bitmask):
    """The two row strides are passed in the wrong order, which only one row survives: mlc-ai/xgrammar#394."""
    _apply(
        Pointer(logits, strides=(bitmask.stride(0), logits.stride(1))),
        Pointer(bitmask, strides=(logits.stride(0), bitmask.stride(1))),
    )


FAULTY = [logits_rows_at_vocab_pitch, bitmask_rows_taken_as_compact, row_strides_swapped]
CORRECT = [word_per_thread, bytewise_integer_select]
