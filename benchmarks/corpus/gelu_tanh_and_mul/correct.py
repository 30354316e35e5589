"""Correct `gelu_tanh_and_mul` kernels, all model-written."""

import torch

from ..torch_helpers import LOG2_E
from .shared import inner, run, tanh_gelu


def float_tanh(x):
    """Evaluate the formula in float32, with the cubic in Horner form."""
    return run(x, lambda g: g * (0.5 + 0.5 * torch.tanh(g * (0.7978845608028654 + 0.035677408136300125 * g * g))))


def exp2_sigmoid(x):
    """Use g * sigmoid(2z), with exp2 and a reciprocal."""
    return run(x, lambda g: g * (1 + torch.exp2(-2 * LOG2_E * inner(g))).reciprocal())


def rounded_activation(x):
    """Round the activation to the input dtype before the product."""
    return run(x, lambda g: tanh_gelu(g).to(x.dtype).float())
