"""Faulty `causal_conv1d` kernels, all model-written. Each has one fault."""

from ..torch_helpers import tiles
from .shared import run, taps


def products_rounded(x, weight, bias):
    """Each product is rounded to the input dtype before the float32 sum: vllm-project/vllm#52887."""

    def convolve(window, weight, bias):
        return sum((tap.to(x.dtype).float() for tap in taps(window, weight)), bias[:, None])

    return run(x, weight, bias, convolve)


def channel_index_16_bits(x, weight, bias):
    """Channels from 65536 on are stored over the first ones, and their own stay zero: pytorch/pytorch#129207."""
    y = run(x, weight, bias)
    for start in range(65536, x.shape[1], 65536):
        upper = y[:, start : start + 65536]
        for tile in tiles(*upper.shape):
            y[tile] = upper[tile].clone()
            upper[tile] = 0
    return y


def bias_unused(x, weight, bias):
    """The accumulator starts at zero even when there is a bias: tile-ai/tilelang-ascend#926."""
    return run(x, weight, None)
