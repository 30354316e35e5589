"""Correct `index_add_rows` kernels, all model-written."""

import torch

from ..torch_helpers import refuse_overlap, tiles


def atomics_in_order(acc, index, src):
    refuse_overlap(acc)
    for tokens, columns in tiles(*src.shape):
        acc[:, columns].index_add_(0, index[tokens], src[tokens, columns].float())


def atomics_in_reverse(acc, index, src):
    refuse_overlap(acc)
    for tokens, columns in reversed(list(tiles(*src.shape))):
        values = src[tokens, columns].float().flip(0)
        acc[:, columns].scatter_add_(0, index[tokens].flip(0)[:, None].expand_as(values), values)


def segment_sums_first(acc, index, src):
    refuse_overlap(acc)
    for tokens, columns in tiles(*src.shape):
        rows, segment = index[tokens].unique(return_inverse=True)
        values = src[tokens, columns].float()
        acc[rows, columns] += torch.zeros(len(rows), values.shape[1]).index_add_(0, segment, values)
