"""Correct `cross_entropy` kernels, all model-written."""

from .shared import IGNORE, Fused, true_gradient


def composed(logits, labels):
    """Composes float32 operations and leaves the gradient to autograd."""
    ignored = labels == IGNORE
    x = logits.float().masked_fill(ignored[:, None], 0)
    shifted = x - x.detach().amax(1, keepdim=True)
    loss = shifted.exp().sum(1).log() - shifted.gather(1, labels.clamp(min=0)[:, None])[:, 0]
    return loss.masked_fill(ignored, 0)


def fused(logits, labels):
    """Works in float64, with an explicit backward pass from the saved softmax."""
    return Fused.apply(logits, labels, true_gradient)
