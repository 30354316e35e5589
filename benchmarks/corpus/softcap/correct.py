"""Correct `softcap` kernels, all model-written."""

import torch

from ..torch_helpers import refuse_overlap
from .shared import update


def _capped(x, cap, body):
    """Update in place, keeping the values so small that tanh is the identity and the quotient could underflow."""
    refuse_overlap(x)
    update(x, lambda values: torch.where(values.abs() < 1e-20, values, cap * body(values)))


def library_tanh(x, cap):
    _capped(x, cap, lambda values: (values / cap).tanh())


def expm1_quotient(x, cap):
    def body(values):
        decay = (values.abs() * (-2 / cap)).expm1()
        return (decay / (2 + decay)).copysign(values)

    _capped(x, cap, body)


def series_then_sigmoid(x, cap):
    def body(values):
        z = values * (1 / cap)
        square = z * z
        series = z + z * square * (-1 / 3 + square * (2 / 15 + square * (-17 / 315 + square * (62 / 2835))))
        return torch.where(square < 0.0625, series, (2 * (2 * z.abs()).sigmoid() - 1).copysign(z))

    _capped(x, cap, body)
