"""Kernels for `scaled_masked_softmax`, model-written without sight of the generators."""

import math

import torch

from ..blind_third._shared import LEFTOVER, LOG2_E, Pointer, assume_contiguous, flush, lane_sum, row_tiles, tree_sum

UINT32_END = 1 << 32
_traced_with_unit_scale = {}


def _by_rows(x, mask, body):
    y = torch.empty(x.shape, dtype=x.dtype)
    for rows in row_tiles(*x.shape):
        y[rows] = body(x[rows].float(), mask[rows])
    return y


def _hide(values, masked):
    return values.masked_fill(masked, -math.inf)


def _gap(values, peak, scale):
    """`(values - peak) * scale`, halved on the way so that the difference cannot overflow."""
    return (values * 0.5 - peak * 0.5) * (2 * scale)


def _scores(values, masked, scale):
    values = _hide(values, masked)
    return _gap(values, values.amax(1, keepdim=True), scale)


def _split(values, width):
    return torch.nn.functional.pad(values, (0, -values.shape[1] % width), value=-math.inf).unflatten(1, (-1, width))


def three_pass(x, mask, scale):
    def body(values, masked):
        weights = _scores(values, masked, scale).exp()
        return weights / weights.sum(1, keepdim=True)

    return _by_rows(x, mask, body)


def scale_first_exp2_flushed(x, mask, scale):
    def body(values, masked):
        scores = _hide(values * (scale * LOG2_E), masked)
        peak = scores.amax(1, keepdim=True)
        scores = torch.where(peak.abs() < 128, scores - peak, _scores(values, masked, scale * LOG2_E))
        weights = flush(scores.exp2())
        return flush(weights * lane_sum(weights, 128).reciprocal()[:, None])

    return _by_rows(x, mask, body)


def merged_block_statistics(x, mask, scale):
    def body(values, masked):
        parts = _split(_hide(values, masked), min(256, values.shape[1]))
        local = parts.amax(2, keepdim=True)
        weights = _gap(parts, local.masked_fill(local == -math.inf, 0), scale).exp()
        rescale = _gap(local, local.amax(1, keepdim=True), scale).exp()
        total = tree_sum(weights.sum(2) * rescale[..., 0])
        return (weights * (rescale / total[:, None, None])).flatten(1)[:, : values.shape[1]]

    return _by_rows(x, mask, body)


def finite_mask_penalty(x, mask, scale):
    """The mask only adds log(1e-45), so a masked score 100 above the others still wins: allenai/allennlp#893."""
    return _by_rows(x, mask, lambda values, masked: (values * scale + masked * math.log(1e-45)).softmax(1))


def masked_block_poisons_row(x, mask, scale):
    """A block of 1024 vectors that is all -inf puts NaN in the denominator: flashinfer-ai/flashinfer#1178."""

    def body(values, masked):
        width = min(values.shape[1], 1024 * math.gcd(4, values.shape[1]))
        scores = _scores(values, masked, scale)
        parts = _split(scores, width)
        local = parts.amax(2, keepdim=True)
        total = ((parts - local).exp().sum(2) * local[..., 0].exp()).sum(1, keepdim=True)
        return scores.exp() / total

    return _by_rows(x, mask, body)


def no_max_subtraction(x, mask, scale):
    """Scores are exponentiated as they are, so large ones overflow: tenstorrent/tt-metal#12661."""

    def body(values, masked):
        weights = _hide(values * scale, masked).exp()
        return weights / weights.sum(1, keepdim=True)

    return _by_rows(x, mask, body)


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


FAULTY = [
    finite_mask_penalty,
    masked_block_poisons_row,
    no_max_subtraction,
    geometry_from_lengths,
    mask_borrows_row_stride,
    cached_unit_scale,
    uint32_row_offset,
]
CORRECT = [three_pass, scale_first_exp2_flushed, merged_block_statistics]
