"""Faulty `copy_blocks` kernels, all model-written. Each has one fault."""

import numpy as np
import torch

from .correct import layer_by_layer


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
