"""Faulty `silu_and_mul` kernels, all model-written. Each has one fault."""

import torch

from ..torch_helpers import INT32_END, LEFTOVER, indices, load, tiles, vector_width
from .correct import divide_by_one_plus_exp
from .shared import by_tiles


def vector_tail_dropped(x):
    """Columns after the last whole 16-byte vector are never written: sgl-project/sglang#6919."""
    y = divide_by_one_plus_exp(x)
    y[:, y.shape[1] - y.shape[1] % vector_width(x) :] = LEFTOVER
    return y


def groups_do_not_divide_among_warps(x):
    """From H = 4096, groups of 128 left over after an even split among 8 warps are lost: vllm-project/vllm#28366."""
    y = divide_by_one_plus_exp(x)
    width = y.shape[1]
    if width >= 4096 and width % 128 == 0:
        y[:, width // 128 // 8 * 8 * 128 :] = LEFTOVER
    return y


def clamped_sigmoid_unclamped_gate(x):
    """The sigmoid stops at -18 but its factor does not, so the negative tail grows again: sonos/tract#2506."""
    return by_tiles(x, lambda gate, up: gate * gate.clamp(-18, 18).sigmoid() * up)


def complement_in_bfloat16(x):
    """Negative gates use 1 - sigmoid(-gate), which cancels to 0 in bfloat16: skyzh/tiny-llm#164."""
    if x.dtype != torch.bfloat16:
        return divide_by_one_plus_exp(x)

    def body(gate, up):
        upper = gate.abs().sigmoid().bfloat16().float()
        return gate * torch.where(gate < 0, 1 - upper, upper) * up

    return by_tiles(x, body)


def int32_row_offset(x):
    """The product of the row and the input's row stride wraps at 2^31: NVlabs/Sana#468."""
    y = divide_by_one_plus_exp(x)
    first = -(-INT32_END // max(1, x.stride(0)))
    wrapped = y[first:]
    for rows, columns in tiles(*wrapped.shape):
        starts = ((indices(rows) + first) * x.stride(0) + INT32_END) % (2 * INT32_END) - INT32_END
        addresses = x.storage_offset() + starts[:, None] + indices(columns) * x.stride(1)
        gate, up = load(x, addresses).float(), load(x, addresses + y.shape[1] * x.stride(1)).float()
        wrapped[rows, columns] = gate * gate.sigmoid() * up
    return y
