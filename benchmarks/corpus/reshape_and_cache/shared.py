"""What the correct and the faulty `reshape_and_cache` kernels are built from."""

from ..torch_helpers import tiles


def scatter(source, cache, slot_mapping, skip=True):
    BS = cache.shape[1]
    for rows, heads, cols in tiles(*source.shape):
        slots, values = slot_mapping[rows], source[rows, heads, cols]
        if skip:
            slots, values = slots[slots >= 0], values[slots >= 0]
        cache[:, :, heads, cols][slots // BS, slots % BS] = values
