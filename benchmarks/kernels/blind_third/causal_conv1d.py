"""Faulty and correct causal_conv1d kernels, model-written without sight of the generators."""

import torch

from ._shared import tiles


def _taps(window, weight):
    W = weight.shape[1]
    L = window.shape[2] - W + 1
    return [weight[:, w, None] * window[:, :, w : w + L] for w in range(W)]


def _bias_first(window, weight, bias):
    return sum(_taps(window, weight), bias[:, None])


def _run(x, weight, bias, convolve=_bias_first):
    halo = weight.shape[1] - 1
    y = torch.empty(x.shape, dtype=x.dtype)
    for batch, channels, steps in tiles(*x.shape):
        start = steps.start - halo
        window = x[batch, channels, max(start, 0) : steps.stop].float()
        window = torch.nn.functional.pad(window, (max(-start, 0), 0))
        offset = torch.zeros(window.shape[1]) if bias is None else bias[channels].float()
        y[batch, channels, steps] = convolve(window, weight[channels].float(), offset)
    return y


def products_rounded(x, weight, bias):
    """Each product is rounded to the input dtype before the float32 sum: vllm-project/vllm#52887."""

    def convolve(window, weight, bias):
        return sum((tap.to(x.dtype).float() for tap in _taps(window, weight)), bias[:, None])

    return _run(x, weight, bias, convolve)


def channel_index_16_bits(x, weight, bias):
    """Channels from 65536 on are stored over the first ones, and their own stay zero: pytorch/pytorch#129207."""
    y = _run(x, weight, bias)
    for start in range(65536, x.shape[1], 65536):
        upper = y[:, start : start + 65536]
        for tile in tiles(*upper.shape):
            y[tile] = upper[tile].clone()
            upper[tile] = 0
    return y


def bias_unused(x, weight, bias):
    """The accumulator starts at zero even when there is a bias: tile-ai/tilelang-ascend#926."""
    return _run(x, weight, None)


def bias_then_taps(x, weight, bias):
    """Start from the bias, and add the taps from the oldest on in float32."""
    return _run(x, weight, bias)


def newest_tap_first(x, weight, bias):
    """Add the taps from the newest on with FMAs, and the bias last."""

    def convolve(window, weight, bias):
        total = torch.zeros(())
        for tap in reversed(_taps(window.double(), weight)):
            total = (tap + total).float()
        return total + bias[:, None]

    return _run(x, weight, bias, convolve)


def unfolded_windows(x, weight, bias):
    """Unfold the windows, and take a float32 dot product with each."""

    def convolve(window, weight, bias):
        return (window.unfold(2, weight.shape[1], 1) * weight[:, None]).sum(3) + bias[:, None]

    return _run(x, weight, bias, convolve)


FAULTY = [products_rounded, channel_index_16_bits, bias_unused]
CORRECT = [bias_then_taps, newest_tap_first, unfolded_windows]
