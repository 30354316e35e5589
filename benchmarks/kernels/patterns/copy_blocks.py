"""Correct and faulty kernels for `copy_blocks`.

Model-written from the contract alone, without sight of the generators.
"""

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


def last_layer_group_dropped(caches, source, destination):
    """Launches four layers at a time and rounds the launches down, to no fewer than one."""
    layer_by_layer(caches[: max(len(caches) // 4, 1) * 4], source, destination)


def repeated_source_copied_once(caches, source, destination):
    """Keeps the pairs in a map keyed by source, so a repeated source reaches one destination."""
    first = torch.from_numpy(np.unique(source.numpy(), return_index=True)[1])
    layer_by_layer(caches, source[first], destination[first])


def vector_tail_dropped(caches, source, destination):
    """Copies rows of 16 bytes or more in whole 16-byte vectors and forgets the remainder."""
    for cache in caches:
        width, lanes = cache.shape[1], 16 // cache.element_size()
        stop = width if width < lanes else width - width % lanes
        cache[destination, :stop] = cache[source, :stop]


def grid_capped(caches, source, destination):
    """Caps the grid at 1,024 pairs and has no loop for the rest."""
    layer_by_layer(caches, source[:1024], destination[:1024])


CORRECT = [layer_by_layer, rewrite_raw_bits]
FAULTY = [last_layer_group_dropped, repeated_source_copied_once, vector_tail_dropped, grid_capped]
