import torch
from torch import Tensor


def batch_matmul(x1: Tensor, x2: Tensor) -> Tensor:
    return torch.bmm(x1, x2)
