import torch
from torch import Tensor


def add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, ...]:
    total = x1.float() + x2.float()
    rstd = torch.rsqrt(total.square().mean(dim=-1, keepdim=True) + epsilon)
    return (total * rstd * gamma).to(x1.dtype), rstd, total.to(x1.dtype)
