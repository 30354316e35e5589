"""Faulty and correct merge_attn_states kernels, model-written without sight of the generators."""

import torch

from ._shared import LN_2, LOG2_E, Pointer, flush, indices, tiles, vector_width


def _softmax(p, s):
    top = torch.maximum(p, s)
    p, s = torch.exp(p - top), torch.exp(s - top)
    return p / (p + s), s / (p + s), top + torch.log(p + s)


def _run(prefix, prefix_lse, suffix, suffix_lse, weigh=_softmax, finish=None):
    T, H, D = prefix.shape
    output, lse = torch.empty((T, H, D), dtype=prefix.dtype), torch.empty((H, T), dtype=torch.float32)
    for rows, heads in tiles(T, H, cost=D):
        wp, ws, lse[heads, rows] = weigh(prefix_lse[heads, rows], suffix_lse[heads, rows])
        for (cols,) in tiles(D):
            tile = (rows, heads, cols)
            merged = wp.T[..., None] * prefix[tile].float() + ws.T[..., None] * suffix[tile].float()
            output[tile] = merged if finish is None else finish(merged, tile)
    return output, lse


def no_maximum_subtracted(prefix_output, prefix_lse, suffix_output, suffix_lse):
    """exp(lse) is taken directly, and leaves float32's range for large lse: SHI-Labs/NATTEN#202."""

    def weigh(p, s):
        p, s = torch.exp(p), torch.exp(s)
        return p / (p + s), s / (p + s), torch.log(p + s)

    return _run(prefix_output, prefix_lse, suffix_output, suffix_lse, weigh)


def suffix_with_prefix_strides(prefix_output, prefix_lse, suffix_output, suffix_lse):
    """One offset, from the prefix's token and head strides, reads both outputs: local-inference-lab/vllm#17."""
    suffix = Pointer(suffix_output, strides=(*prefix_output.stride()[:2], suffix_output.stride(2)))
    return _run(prefix_output, prefix_lse, suffix, suffix_lse)


def head_split_over_blocks(prefix_output, prefix_lse, suffix_output, suffix_lse):
    """Where a head straddles two 128-thread blocks, the second never loads its lse: vllm-project/vllm#40924."""
    _, H, D = prefix_output.shape
    width = vector_width(prefix_output)

    def finish(merged, tile):
        rows, heads, cols = tile
        first = ((indices(rows)[:, None] * H + indices(heads)) * (D // width))[..., None]
        stranded = first % 128 + indices(cols) // width >= 128
        # Shared memory that nobody wrote holds two equal values.
        return torch.where(stranded, 0.5 * prefix_output[tile].float() + 0.5 * suffix_output[tile].float(), merged)

    split = D and D % width == 0 and 128 % (D // width)
    return _run(prefix_output, prefix_lse, suffix_output, suffix_lse, finish=finish if split else None)


def lse_left_in_base_2(prefix_output, prefix_lse, suffix_output, suffix_lse):
    """The kernel works in base 2 and stores the lse without converting it back: lightseekorg/tokenspeed#571."""

    def weigh(p, s):
        wp, ws, lse = _softmax(p, s)
        return wp, ws, lse * LOG2_E

    return _run(prefix_output, prefix_lse, suffix_output, suffix_lse, weigh)


def subtract_maximum(prefix_output, prefix_lse, suffix_output, suffix_lse):
    """Take a two-way softmax in float32."""
    return _run(prefix_output, prefix_lse, suffix_output, suffix_lse)


def fast_math(prefix_output, prefix_lse, suffix_output, suffix_lse):
    """Use exp2, log2 and a reciprocal, and flush subnormal results."""

    def weigh(p, s):
        top = torch.maximum(p, s)
        p, s = torch.exp2((p - top) * LOG2_E), torch.exp2((s - top) * LOG2_E)
        inverse = (p + s).reciprocal()
        return p * inverse, s * inverse, top + torch.log2(p + s) * LN_2

    return _run(prefix_output, prefix_lse, suffix_output, suffix_lse, weigh, lambda merged, _: flush(merged))


def sigmoid_weights(prefix_output, prefix_lse, suffix_output, suffix_lse):
    """Weigh by the sigmoid of the difference, as ring attention does."""

    def weigh(p, s):
        return torch.sigmoid(p - s), torch.sigmoid(s - p), torch.logaddexp(p, s)

    return _run(prefix_output, prefix_lse, suffix_output, suffix_lse, weigh)


FAULTY = [no_maximum_subtracted, suffix_with_prefix_strides, head_split_over_blocks, lse_left_in_base_2]
CORRECT = [subtract_maximum, fast_math, sigmoid_weights]
