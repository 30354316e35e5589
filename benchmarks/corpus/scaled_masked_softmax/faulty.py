"""Faulty `scaled_masked_softmax` kernels, all model-written. Each has one fault."""

import math

from ..torch_helpers import LEFTOVER, Pointer, assume_contiguous
from .correct import three_pass
from .shared import by_rows, hide, shifted_scores, split

UINT32_END = 1 << 32
_traced_with_unit_scale = {}


def finite_mask_penalty(x, mask, scale):
    """The mask only adds log(1e-45), so a masked score 100 above the others still wins: allenai/allennlp#893."""
    return by_rows(x, mask, lambda values, masked: (values * scale + masked * math.log(1e-45)).softmax(1))


def masked_block_poisons_row(x, mask, scale):
    """A block of 1024 vectors that is all -inf puts NaN in the denominator: flashinfer-ai/flashinfer#1178."""

    def body(values, masked):
        width = min(values.shape[1], 1024 * math.gcd(4, values.shape[1]))
        scores = shifted_scores(values, masked, scale)
        parts = split(scores, width)
        local = parts.amax(2, keepdim=True)
        total = ((parts - local).exp().sum(2) * local[..., 0].exp()).sum(1, keepdim=True)
        return scores.exp() / total

    return by_rows(x, mask, body)


def no_max_subtraction(x, mask, scale):
    """Scores are exponentiated as they are, so large ones overflow: tenstorrent/tt-metal#12661."""

    def body(values, masked):
        weights = hide(values * scale, masked).exp()
        return weights / weights.sum(1, keepdim=True)

    return by_rows(x, mask, body)


def geometry_from_lengths(x, mask, scale):
    """A padded or sliced `x` is addressed as if it were packed: ROCm/rocm-libraries#5240."""
    return three_pass(assume_contiguous(x), mask, scale)


def mask_borrows_row_stride(x, mask, scale):
    """The mask is read with the row stride of the other input and unit columns: linkedin/Liger-Kernel#1461."""
    return three_pass(x, Pointer(mask, strides=(x.stride(0), 1)), scale)


def cached_unit_scale(x, mask, scale):
    """A variant first traced at scale 1.0 has no multiply and is reused at any scale: local-inference-lab/b12x#52."""
    folded = _traced_with_unit_scale.setdefault((x.dtype, x.shape[1]), scale == 1.0)
    return three_pass(x, mask, 1.0 if folded else scale)


def uint32_row_offset(x, mask, scale):
    """Rows that start beyond 2^32 elements are never written: pytorch/pytorch#84144."""
    y = three_pass(x, mask, scale)
    y[-(-UINT32_END // max(1, x.shape[1])) :] = LEFTOVER
    return y
