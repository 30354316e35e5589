"""What the correct and the faulty `quantize_int4` kernels are built from."""

import torch


def peak(weight):
    if weight.shape[1] == 0:
        return torch.zeros(weight.shape[0], dtype=torch.float32)
    return weight.float().abs().amax(1)


def row_scales(weight):
    return peak(weight).clamp(min=1e-6) / 7


def levels_of(weight, scales):
    return (weight.float() / scales[:, None]).round().clamp(-8, 7).int()


def pack(levels):
    return ((levels[:, 0::2] & 15) | ((levels[:, 1::2] & 15) << 4)).to(torch.uint8)
