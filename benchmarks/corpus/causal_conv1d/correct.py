"""Correct `causal_conv1d` kernels, all model-written."""

import torch

from .shared import run, taps


def bias_then_taps(x, weight, bias):
    """Start from the bias, and add the taps from the oldest on in float32."""
    return run(x, weight, bias)


def newest_tap_first(x, weight, bias):
    """Add the taps from the newest on with FMAs, and the bias last."""

    def convolve(window, weight, bias):
        total = torch.zeros(())
        for tap in reversed(taps(window.double(), weight)):
            total = (tap + total).float()
        return total + bias[:, None]

    return run(x, weight, bias, convolve)


def unfolded_windows(x, weight, bias):
    """Unfold the windows, and take a float32 dot product with each."""

    def convolve(window, weight, bias):
        return (window.unfold(2, weight.shape[1], 1) * weight[:, None]).sum(3) + bias[:, None]

    return run(x, weight, bias, convolve)
