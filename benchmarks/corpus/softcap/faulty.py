"""Faulty `softcap` kernels, all model-written. Each has one fault."""

from ..torch_helpers import assume_contiguous
from .shared import update


def exp_of_twice_overflows(x, cap):
    """exp(2x / cap) overflows from about 44 caps upward, and the quotient is NaN: AMD-AGI/Primus#1057."""

    def body(values):
        grown = (2 * values / cap).expm1()
        return cap * (grown / (grown + 2))

    update(x, body)


def sinh_over_cosh(x, cap):
    """Both halves of the quotient overflow beyond about 88 caps of either sign: vllm-project/vllm#56578."""
    update(x, lambda values: cap * (values / cap).sinh() / (values / cap).cosh())


def exp_minus_one_cancels(x, cap):
    """exp(2x / cap) - 1 cancels for small inputs, down to no correct digit: sgl-project/sglang#23157."""

    def body(values):
        grown = (2 * (values / cap).clamp(-20, 20)).exp()
        return cap * ((grown - 1) / (grown + 1))

    update(x, body)


def flat_indexing(x, cap):
    """A strided tensor is walked as one flat run of T * V elements: sgl-project/sglang#23157."""
    update(assume_contiguous(x), lambda values: cap * (values / cap).tanh())
