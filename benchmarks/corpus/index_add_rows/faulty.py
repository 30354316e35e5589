"""Faulty `index_add_rows` kernels, all model-written. Each has one fault."""

import ml_dtypes
import numpy as np
import torch

from ..torch_helpers import assume_contiguous, tiles
from .correct import atomics_in_order


def load_add_store(acc, index, src):
    """The update is not atomic, so one of the tokens that share a row wins: flagos-ai/FlagGems#4670."""
    for tokens, columns in tiles(*src.shape):
        rows, segment = index[tokens].unique(return_inverse=True)
        last = torch.zeros_like(rows).scatter_reduce_(0, segment, torch.arange(len(segment)), "amax")
        acc[rows, columns] += src[tokens, columns][last].float()


def offset_view_left_untouched(acc, index, src):
    """The update of an accumulator with a nonzero storage offset is lost: pytorch/pytorch#163327."""
    if acc.storage_offset() == 0:
        atomics_in_order(acc, index, src)


def expanded_index_read_as_dense(acc, index, src):
    """The index is read as contiguous even when its stride is 0: flagos-ai/FlagGems#6448."""
    dense = assume_contiguous(index)
    for tokens, columns in tiles(*src.shape):
        rows = dense[tokens]
        inside = (rows >= 0) & (rows < len(acc))
        acc[:, columns].index_add_(0, rows[inside], src[tokens, columns][inside].float())


def repeats_summed_in_bfloat16(acc, index, src):
    """The running sum of a row's bfloat16 sources is bfloat16, and stalls near 256: tenstorrent/tt-metal#53386."""
    if src.dtype != torch.bfloat16:
        atomics_in_order(acc, index, src)
        return
    for tokens, columns in tiles(*src.shape):
        rows, segment = index[tokens].unique(return_inverse=True)
        values = src[tokens, columns].float().numpy().astype(ml_dtypes.bfloat16)
        sums = np.zeros((len(rows), values.shape[1]), dtype=ml_dtypes.bfloat16)
        with np.errstate(all="ignore"):
            np.add.at(sums, segment.numpy(), values)
        acc[rows, columns] += torch.from_numpy(sums.astype(np.float32))
