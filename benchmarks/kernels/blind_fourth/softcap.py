"""Kernels for `softcap`, model-written without sight of the generators."""

import torch

from ..blind_third._shared import assume_contiguous, tiles


def _refuse_overlap(tensor):
    if any(size > 1 and stride == 0 for size, stride in zip(tensor.shape, tensor.stride(), strict=True)):
        raise ValueError("cannot update a broadcast tensor in place")


def _update(x, body):
    for tile in tiles(*x.shape):
        x[tile] = body(x[tile].float())


def _capped(x, cap, body):
    """Update in place, keeping the values so small that tanh is the identity and the quotient could underflow."""
    _refuse_overlap(x)
    _update(x, lambda values: torch.where(values.abs() < 1e-20, values, cap * body(values)))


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


def exp_of_twice_overflows(x, cap):
    """exp(2x / cap) overflows from about 44 caps upward, and the quotient is NaN: AMD-AGI/Primus#1057."""

    def body(values):
        grown = (2 * values / cap).expm1()
        return cap * (grown / (grown + 2))

    _update(x, body)


def sinh_over_cosh(x, cap):
    """Both halves of the quotient overflow beyond about 88 caps of either sign: vllm-project/vllm#56578."""
    _update(x, lambda values: cap * (values / cap).sinh() / (values / cap).cosh())


def exp_minus_one_cancels(x, cap):
    """exp(2x / cap) - 1 cancels for small inputs, down to no correct digit: sgl-project/sglang#23157."""

    def body(values):
        grown = (2 * (values / cap).clamp(-20, 20)).exp()
        return cap * ((grown - 1) / (grown + 1))

    _update(x, body)


def flat_indexing(x, cap):
    """A strided tensor is walked as one flat run of T * V elements: sgl-project/sglang#23157."""
    _update(assume_contiguous(x), lambda values: cap * (values / cap).tanh())


FAULTY = [exp_of_twice_overflows, sinh_over_cosh, exp_minus_one_cancels, flat_indexing]
CORRECT = [library_tanh, expm1_quotient, series_then_sigmoid]
