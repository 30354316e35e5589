"""Faulty `merge_attn_states` kernels, all model-written. Each has one fault."""

import torch

from ..torch_helpers import LOG2_E, Pointer, indices, vector_width
from .shared import run, softmax


def no_maximum_subtracted(prefix_output, prefix_lse, suffix_output, suffix_lse):
    """exp(lse) is taken directly, and leaves float32's range for large lse: SHI-Labs/NATTEN#202."""

    def weigh(p, s):
        p, s = torch.exp(p), torch.exp(s)
        return p / (p + s), s / (p + s), torch.log(p + s)

    return run(prefix_output, prefix_lse, suffix_output, suffix_lse, weigh)


def suffix_with_prefix_strides(prefix_output, prefix_lse, suffix_output, suffix_lse):
    """One offset, from the prefix's token and head strides, reads both outputs: local-inference-lab/vllm#17."""
    suffix = Pointer(suffix_output, strides=(*prefix_output.stride()[:2], suffix_output.stride(2)))
    return run(prefix_output, prefix_lse, suffix, suffix_lse)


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
    return run(prefix_output, prefix_lse, suffix_output, suffix_lse, finish=finish if split else None)


def lse_left_in_base_2(prefix_output, prefix_lse, suffix_output, suffix_lse):
    """The kernel works in base 2 and stores the lse without converting it back: lightseekorg/tokenspeed#571."""

    def weigh(p, s):
        wp, ws, lse = softmax(p, s)
        return wp, ws, lse * LOG2_E

    return run(prefix_output, prefix_lse, suffix_output, suffix_lse, weigh)
