"""What the correct and the faulty `cross_entropy` kernels are built from."""

import torch

IGNORE = -100


def _forward(logits, labels):
    """Returns the float32 loss and the float64 softmax."""
    ignored = labels == IGNORE
    x = logits.double().masked_fill(ignored[:, None] & logits.isinf(), 0)
    shifted = x - x.amax(1, keepdim=True)
    exp = shifted.exp()
    total = exp.sum(1, keepdim=True)
    loss = (total.log() - shifted.gather(1, labels.clamp(min=0)[:, None]))[:, 0]
    return loss.masked_fill(ignored, 0).float(), exp / total


def one_hot(p, labels):
    return (torch.arange(p.shape[1]) == labels[:, None]).to(p.dtype)


def true_gradient(p, labels, upstream):
    grad = (p - one_hot(p, labels)) * upstream[:, None]
    return grad.masked_fill((labels == IGNORE)[:, None], 0)


class Fused(torch.autograd.Function):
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
