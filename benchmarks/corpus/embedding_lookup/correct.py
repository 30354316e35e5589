"""Correct `embedding_lookup` kernels, all model-written."""

import torch

from ..torch_helpers import bits
from .shared import run


def gather_rows(ids, table):
    """Gather tiles of rows."""
    return run(ids, table)


def deduplicated_words(ids, table):
    """Fetch each distinct row once, as integer words, and then spread them."""

    def fetch(ids, cols):
        distinct, inverse = torch.unique(ids, return_inverse=True)
        return bits(table)[:, cols][distinct][inverse].view(table.dtype)

    return run(ids, table, fetch)
