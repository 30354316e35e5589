import torch
from torch import Tensor

from .._torch import switch_tf32_off

switch_tf32_off()


def batch_matmul(x1: Tensor, x2: Tensor) -> Tensor:
    return torch.bmm(x1, x2)
