"""Kernels for `silu_and_mul`, model-written without sight of the generators."""

import torch

from ..blind_third._shared import INT32_END, LEFTOVER, LOG2_E, flush, indices, load, tiles, vector_width


def _by_tiles(x, body):
    width = x.shape[1] // 2
    gate, up = x[:, :width], x[:, width:]
    y = torch.empty(gate.shape, dtype=x.dtype)
    for tile in tiles(*y.shape):
        y[tile] = body(gate[tile].float(), up[tile].float())
    return y


def _with_tail(product, gate, up):
    """Redo the gates whose sigmoid nears the end of float32, where a huge `up` can still give a normal result."""
    deep = gate < -80
    if deep.any():
        root = (gate * 0.5).exp()
        product = torch.where(deep, (gate * root) * (root * up), product)
    return product


def divide_by_one_plus_exp(x):
    return _by_tiles(x, lambda gate, up: _with_tail(gate / (1 + (-gate).exp()) * up, gate, up))


def exp2_reciprocal(x):
    def body(gate, up):
        decay = flush((gate.abs() * -LOG2_E).exp2())
        sigmoid = (1 + decay).reciprocal() * torch.where(gate < 0, decay, 1.0)
        return _with_tail(gate * (sigmoid * up), gate, up)

    return _by_tiles(x, body)


def activation_rounded_to_dtype(x):
    def body(gate, up):
        active = torch.nn.functional.silu(gate)
        active = torch.where(active.abs() < torch.finfo(x.dtype).tiny, active, active.to(x.dtype).float())
        return _with_tail(active * up, gate, up)

    return _by_tiles(x, body)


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
    return _by_tiles(x, lambda gate, up: gate * gate.clamp(-18, 18).sigmoid() * up)


def complement_in_bfloat16(x):
    """Negative gates use 1 - sigmoid(-gate), which cancels to 0 in bfloat16: skyzh/tiny-llm#164."""
    if x.dtype != torch.bfloat16:
        return divide_by_one_plus_exp(x)

    def body(gate, up):
        upper = gate.abs().sigmoid().bfloat16().float()
        return gate * torch.where(gate < 0, 1 - upper, upper) * up

    return _by_tiles(x, body)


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


FAULTY = [
    vector_tail_dropped,
    groups_do_not_divide_among_warps,
    clamped_sigmoid_unclamped_gate,
    complement_in_bfloat16,
    int32_row_offset,
]
CORRECT = [divide_by_one_plus_exp, exp2_reciprocal, activation_rounded_to_dtype]
