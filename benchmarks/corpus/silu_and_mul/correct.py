"""Correct `silu_and_mul` kernels, all model-written."""

import torch

from ..torch_helpers import LOG2_E, flush
from .shared import by_tiles


def _with_tail(product, gate, up):
    """Redo the gates whose sigmoid nears the end of float32, where a huge `up` can still give a normal result."""
    deep = gate < -80
    if deep.any():
        root = (gate * 0.5).exp()
        product = torch.where(deep, (gate * root) * (root * up), product)
    return product


def divide_by_one_plus_exp(x):
    return by_tiles(x, lambda gate, up: _with_tail(gate / (1 + (-gate).exp()) * up, gate, up))


def exp2_reciprocal(x):
    def body(gate, up):
        decay = flush((gate.abs() * -LOG2_E).exp2())
        sigmoid = (1 + decay).reciprocal() * torch.where(gate < 0, decay, 1.0)
        return _with_tail(gate * (sigmoid * up), gate, up)

    return by_tiles(x, body)


def activation_rounded_to_dtype(x):
    def body(gate, up):
        active = torch.nn.functional.silu(gate)
        active = torch.where(active.abs() < torch.finfo(x.dtype).tiny, active, active.to(x.dtype).float())
        return _with_tail(active * up, gate, up)

    return by_tiles(x, body)
