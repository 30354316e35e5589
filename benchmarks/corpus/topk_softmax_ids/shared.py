"""What the correct and the faulty `topk_softmax_ids` kernels are built from."""

import torch

from ..torch_helpers import bits, row_tiles


def top_ids(scores, k):
    return torch.topk(scores, k, dim=1).indices


def stable(scores, k):
    return torch.sort(scores, dim=1, descending=True, stable=True).indices[:, :k]


def ordered(values):
    """Map floats to integers of the same order."""
    words = bits(values)
    return torch.where(words < 0, words ^ torch.iinfo(words.dtype).max, words).long()


def run(gating, k, select=top_ids):
    T, E = gating.shape
    ids = torch.empty((T, k), dtype=torch.int32)
    for rows in row_tiles(T, E):
        ids[rows] = select(gating[rows].float(), k)
    return ids
