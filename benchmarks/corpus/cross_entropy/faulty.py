"""Faulty `cross_entropy` kernels, all model-written. Each has one fault."""

import torch

from .correct import composed
from .shared import Fused, one_hot, true_gradient


def upstream_read_as_scalar(logits, labels):
    """The backward pass scales every row by the first row's upstream gradient."""

    def gradient(p, labels, upstream):
        return true_gradient(p, labels, upstream[:1].expand_as(upstream))

    return Fused.apply(logits, labels, gradient)


def ignored_rows_get_gradient(logits, labels):
    """The backward pass still writes the softmax term for ignored rows."""

    def gradient(p, labels, upstream):
        return (p - one_hot(p, labels)) * upstream[:, None]

    return Fused.apply(logits, labels, gradient)


def backward_label_in_16_bits(logits, labels):
    """The backward pass keeps labels as int16, so one of 32,768 or more misses its column."""

    def gradient(p, labels, upstream):
        return true_gradient(p, labels.short().long(), upstream)

    return Fused.apply(logits, labels, gradient)


def padding_joins_the_sum(logits, labels):
    """Pads rows wider than 32 to whole tiles with zeros instead of minus infinity."""
    width = logits.shape[1]
    return composed(torch.nn.functional.pad(logits, (0, -width % 32 if width > 32 else 0)), labels)
