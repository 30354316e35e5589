"""Correct and faulty kernels for `cross_entropy`.

Model-written from the contract alone, without sight of the generators.
"""

import torch

_IGNORE = -100


def _forward(logits, labels):
    """Returns the float32 loss and the float64 softmax."""
    ignored = labels == _IGNORE
    x = logits.double().masked_fill(ignored[:, None] & logits.isinf(), 0)
    shifted = x - x.amax(1, keepdim=True)
    exp = shifted.exp()
    total = exp.sum(1, keepdim=True)
    loss = (total.log() - shifted.gather(1, labels.clamp(min=0)[:, None]))[:, 0]
    return loss.masked_fill(ignored, 0).float(), exp / total


def _one_hot(p, labels):
    return (torch.arange(p.shape[1]) == labels[:, None]).to(p.dtype)


def _gradient(p, labels, upstream):
    grad = (p - _one_hot(p, labels)) * upstream[:, None]
    return grad.masked_fill((labels == _IGNORE)[:, None], 0)


class _Fused(torch.autograd.Function):
    """The right loss, with the backward pass `gradient(softmax, labels, upstream)`."""

    @staticmethod
    def forward(ctx, logits, labels, gradient):
        loss, p = _forward(logits, labels)
        ctx.save_for_backward(p, labels)
        ctx.gradient, ctx.dtype = gradient, logits.dtype
        return loss

    @staticmethod
    def backward(ctx, upstream):
        return ctx.gradient(*ctx.saved_tensors, upstream).to(ctx.dtype), None, None


def composed(logits, labels):
    """Composes float32 operations and leaves the gradient to autograd."""
    ignored = labels == _IGNORE
    x = logits.float().masked_fill(ignored[:, None], 0)
    shifted = x - x.detach().amax(1, keepdim=True)
    loss = shifted.exp().sum(1).log() - shifted.gather(1, labels.clamp(min=0)[:, None])[:, 0]
    return loss.masked_fill(ignored, 0)


def fused(logits, labels):
    """Works in float64, with an explicit backward pass from the saved softmax."""
    return _Fused.apply(logits, labels, _gradient)


def upstream_read_as_scalar(logits, labels):
    """The backward pass scales every row by the first row's upstream gradient."""

    def gradient(p, labels, upstream):
        return _gradient(p, labels, upstream[:1].expand_as(upstream))

    return _Fused.apply(logits, labels, gradient)


def ignored_rows_get_gradient(logits, labels):
    """The backward pass still writes the softmax term for ignored rows."""

    def gradient(p, labels, upstream):
        return (p - _one_hot(p, labels)) * upstream[:, None]

    return _Fused.apply(logits, labels, gradient)


def backward_label_in_16_bits(logits, labels):
    """The backward pass keeps labels as int16, so one of 32,768 or more misses its column."""

    def gradient(p, labels, upstream):
        return _gradient(p, labels.short().long(), upstream)

    return _Fused.apply(logits, labels, gradient)


def padding_joins_the_sum(logits, labels):
    """Pads rows wider than 32 to whole tiles with zeros instead of minus infinity."""
    width = logits.shape[1]
    return composed(torch.nn.functional.pad(logits, (0, -width % 32 if width > 32 else 0)), labels)


CORRECT = [composed, fused]
FAULTY = [
    upstream_read_as_scalar,
    ignored_rows_get_gradient,
    backward_label_in_16_bits,
    padding_joins_the_sum,
]
