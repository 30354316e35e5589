"""Correct `copy_blocks` kernels, all model-written."""

import numpy as np
import torch

_BITS = {2: torch.int16, 4: torch.int32}


def layer_by_layer(caches, source, destination):
    """Gathers the source rows of each layer and scatters them."""
    for cache in caches:
        cache.index_copy_(0, destination, cache.index_select(0, source))


def rewrite_raw_bits(caches, source, destination):
    """Rewrites every row as integers through a row map, in a new layer order on each call."""
    for layer in np.random.default_rng().permutation(len(caches)):
        cache = caches[layer]
        bits = cache.view(_BITS[cache.element_size()]).numpy()
        origin = np.arange(bits.shape[0])
        origin[destination.numpy()] = source.numpy()
        bits[...] = bits[origin]
