"""Faulty `apply_token_bitmask` kernels, all model-written. Each has one fault."""

from ..torch_helpers import Pointer
from .shared import apply


def logits_rows_at_vocab_pitch(logits, bitmask):
    """Rows of logits are taken to be V apart, whatever their stride: mlc-ai/xgrammar#390."""
    apply(Pointer(logits, strides=(logits.shape[1], logits.stride(1))), bitmask)


def bitmask_rows_taken_as_compact(logits, bitmask):
    """Rows of the bitmask are taken to be W apart, whatever their stride: mlc-ai/xgrammar#699."""
    apply(logits, Pointer(bitmask, strides=(bitmask.shape[1], bitmask.stride(1))))


def row_strides_swapped(logits, bitmask):
    """The two row strides are passed in the wrong order, which only one row survives: mlc-ai/xgrammar#394."""
    apply(
        Pointer(logits, strides=(bitmask.stride(0), logits.stride(1))),
        Pointer(bitmask, strides=(logits.stride(0), bitmask.stride(1))),
    )
