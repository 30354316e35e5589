"""What the correct and the faulty `causal_conv1d` kernels are built from."""

import torch

from ..torch_helpers import tiles


def taps(window, weight):
    W = weight.shape[1]
    L = window.shape[2] - W + 1
    return [weight[:, w, None] * window[:, :, w : w + L] for w in range(W)]


def _bias_first(window, weight, bias):
    return sum(taps(window, weight), bias[:, None])


def run(x, weight, bias, convolve=_bias_first):
    halo = weight.shape[1] - 1
    y = torch.empty(x.shape, dtype=x.dtype)
    for batch, channels, steps in tiles(*x.shape):
        start = steps.start - halo
        window = x[batch, channels, max(start, 0) : steps.stop].float()
        window = torch.nn.functional.pad(window, (max(-start, 0), 0))
        offset = torch.zeros(window.shape[1]) if bias is None else bias[channels].float()
        y[batch, channels, steps] = convolve(window, weight[channels].float(), offset)
    return y
