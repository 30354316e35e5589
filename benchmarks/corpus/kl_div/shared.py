"""What the correct and the faulty `kl_div` kernels are built from."""

import torch

from ..torch_helpers import row_tiles


def kl_terms(q, p):
    return torch.exp(p) * (p - q)


def _total(q, p):
    return kl_terms(q, p).sum(1)


def run(log_q, log_p, reduce=_total):
    B, V = log_q.shape
    loss = torch.zeros(B, dtype=torch.float32)
    if V:
        for rows in row_tiles(B, V):
            loss[rows] = reduce(log_q[rows].float(), log_p[rows].float())
    return loss
