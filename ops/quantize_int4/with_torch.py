import torch
from torch import Tensor


def quantize_int4(weight: Tensor) -> tuple[Tensor, Tensor]:
    scales = weight.float().abs().amax(dim=1).clamp(min=1e-6) / 7
    nibbles = (weight.float() / scales.unsqueeze(1)).round().remainder(16).to(torch.uint8)
    return nibbles[:, 0::2] + 16 * nibbles[:, 1::2], scales
