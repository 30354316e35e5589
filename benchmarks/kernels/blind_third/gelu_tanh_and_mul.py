"""Faulty and correct gelu_tanh_and_mul kernels, model-written without sight of the generators."""

import torch

from ._shared import LEFTOVER, LOG2_E, assume_contiguous, indices, tiles, vector_width


def _inner(g):
    return 0.7978845608028654 * (g + 0.044715 * g * g * g)


def _gelu(g):
    return 0.5 * g * (1 + torch.tanh(_inner(g)))


def _run(x, gelu=_gelu):
    T, D = x.shape[0], x.shape[1] // 2
    y = torch.empty((T, D), dtype=x.dtype)
    for rows, cols in tiles(T, D):
        y[rows, cols] = gelu(x[rows, cols].float()) * x[rows, D + cols.start : D + cols.stop].float()
    return y


def tanh_from_exp(x):
    """tanh is (e^2z - 1) / (e^2z + 1), which is inf / inf for a gate above about 10: intel/llm-scaler#484."""

    def gelu(g):
        e = torch.exp(2 * _inner(g))
        return 0.5 * g * (1 + (e - 1) / (e + 1))

    return _run(x, gelu)


def tanh_saturates_early(x):
    """tanh is only good on [-2, 2], so gates below about -2.5 reach zero too soon: tenstorrent/tt-metal#5578."""

    def gelu(g):
        z = _inner(g)
        beyond = torch.sign(z) * (0.9640276 + 0.0706508 * (z.abs() - 2)).clamp(max=1)
        return 0.5 * g * (1 + torch.where(z.abs() <= 2, torch.tanh(z), beyond))

    return _run(x, gelu)


def strides_ignored(x):
    """The input is read as if contiguous, though it may be a split of a fused tensor: vllm-project/vllm#3324."""
    return _run(assume_contiguous(x))


def ragged_work_group(x):
    """A work group whose size is no power of two leaves lanes unwritten: vllm-project/vllm-xpu-kernels#464."""
    y = _run(x)
    D, width = y.shape[1], vector_width(x)
    if D and D % width == 0 and D // width < 1024:
        running = 1 << ((D // width).bit_length() - 1)
        for rows, cols in tiles(*y.shape):
            y[rows, cols].masked_fill_(indices(cols) // width >= running, LEFTOVER)
    return y


def float_tanh(x):
    """Evaluate the formula in float32, with the cubic in Horner form."""
    return _run(x, lambda g: g * (0.5 + 0.5 * torch.tanh(g * (0.7978845608028654 + 0.035677408136300125 * g * g))))


def exp2_sigmoid(x):
    """Use g * sigmoid(2z), with exp2 and a reciprocal."""
    return _run(x, lambda g: g * (1 + torch.exp2(-2 * LOG2_E * _inner(g))).reciprocal())


def rounded_activation(x):
    """Round the activation to the input dtype before the product."""
    return _run(x, lambda g: _gelu(g).to(x.dtype).float())


FAULTY = [tanh_from_exp, tanh_saturates_early, strides_ignored, ragged_work_group]
CORRECT = [float_tanh, exp2_sigmoid, rounded_activation]
