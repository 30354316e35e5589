"""Correct `reshape_and_cache` kernels, all model-written."""

import torch

from ..torch_helpers import bits, row_tiles, tiles
from .shared import scatter


def masked_scatter(key, value, key_cache, value_cache, slot_mapping):
    """Scatter tiles of tokens in their own order."""
    scatter(key, key_cache, slot_mapping)
    scatter(value, value_cache, slot_mapping)


def sorted_words(key, value, key_cache, value_cache, slot_mapping):
    """Copy integer words, in the order of the slots."""
    T, H, D = key.shape
    BS = key_cache.shape[1]
    for rows in row_tiles(T, 1):
        slots, tokens = torch.sort(slot_mapping[rows])
        slots, tokens = slots[slots >= 0], tokens[slots >= 0] + rows.start
        for part, heads, cols in tiles(len(slots), H, D):
            where = (slots[part] // BS, slots[part] % BS)
            for source, cache in ((value, value_cache), (key, key_cache)):
                bits(cache)[:, :, heads, cols].index_put_(where, bits(source)[:, heads, cols][tokens[part]])
