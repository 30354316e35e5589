"""Correct `merge_attn_states` kernels, all model-written."""

import torch

from ..torch_helpers import LN_2, LOG2_E, flush
from .shared import run


def subtract_maximum(prefix_output, prefix_lse, suffix_output, suffix_lse):
    """Take a two-way softmax in float32."""
    return run(prefix_output, prefix_lse, suffix_output, suffix_lse)


def fast_math(prefix_output, prefix_lse, suffix_output, suffix_lse):
    """Use exp2, log2 and a reciprocal, and flush subnormal results."""

    def weigh(p, s):
        top = torch.maximum(p, s)
        p, s = torch.exp2((p - top) * LOG2_E), torch.exp2((s - top) * LOG2_E)
        inverse = (p + s).reciprocal()
        return p * inverse, s * inverse, top + torch.log2(p + s) * LN_2

    return run(prefix_output, prefix_lse, suffix_output, suffix_lse, weigh, lambda merged, _: flush(merged))


def sigmoid_weights(prefix_output, prefix_lse, suffix_output, suffix_lse):
    """Weigh by the sigmoid of the difference, as ring attention does."""

    def weigh(p, s):
        return torch.sigmoid(p - s), torch.sigmoid(s - p), torch.logaddexp(p, s)

    return run(prefix_output, prefix_lse, suffix_output, suffix_lse, weigh)
