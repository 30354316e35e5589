"""Faulty and correct reshape_and_cache kernels, model-written without sight of the generators."""

import torch

from ._shared import Pointer, bits, indices, next_power_of_2, row_tiles, store, tiles


def _scatter(source, cache, slot_mapping, skip=True):
    BS = cache.shape[1]
    for rows, heads, cols in tiles(*source.shape):
        slots, values = slot_mapping[rows], source[rows, heads, cols]
        if skip:
            slots, values = slots[slots >= 0], values[slots >= 0]
        cache[:, :, heads, cols][slots // BS, slots % BS] = values


def _scatter_raw(source, cache, slot_mapping, strides, first_column=0):
    BS = cache.shape[1]
    for rows, heads, cols in tiles(*source.shape):
        live = slot_mapping[rows] >= 0
        slots = slot_mapping[rows][live]
        base = cache.storage_offset() + slots // BS * strides[0] + slots % BS * strides[1]
        within = indices(heads)[:, None] * strides[2] + (first_column + indices(cols)) * strides[3]
        store(cache, base[:, None, None] + within, source[rows, heads, cols][live])


def padding_slot_wraps(key, value, key_cache, value_cache, slot_mapping):
    """A slot of -1 is not skipped, and indexes the cache's last slot: vllm-project/vllm#43869."""
    _scatter(key, key_cache, slot_mapping, skip=False)
    _scatter(value, value_cache, slot_mapping, skip=False)


def block_stride_assumed(key, value, key_cache, value_cache, slot_mapping):
    """The block stride is taken to be BS * H * D, which is wrong for interleaved caches: ROCm/aiter#3492."""
    for source, cache in ((key, key_cache), (value, value_cache)):
        if cache.is_contiguous() or not cache[:1].is_contiguous():
            _scatter(source, cache, slot_mapping)
        else:
            _scatter_raw(source, cache, slot_mapping, (cache[0].numel(), *cache.stride()[1:]))


def head_lanes_unmasked(key, value, key_cache, value_cache, slot_mapping):
    """Lanes that pad D to a power of two are unmasked, and spill into the next slot: XPU-Forces/mojo_opset#266."""
    T, H, D = key.shape
    extra = next_power_of_2(D) - D if D else 0
    for source, cache in ((key, key_cache), (value, value_cache)):
        beyond = Pointer(source, shape=(T, H, extra), offset=source.storage_offset() + D * source.stride(2))
        _scatter_raw(beyond, cache, slot_mapping, cache.stride(), first_column=D)
        _scatter(source, cache, slot_mapping)


def tile_padding_written(key, value, key_cache, value_cache, slot_mapping):
    """Above 32 tokens, the zero rows that pad T to a multiple of 32 land on real ones: tenstorrent/tt-metal#52671."""
    T, H, D = key.shape
    padding = -T % 32 if T > 32 else 0
    for source, cache in ((key, key_cache), (value, value_cache)):
        _scatter(source, cache, slot_mapping)
        _scatter(source.new_zeros(()).expand(padding, H, D), cache, slot_mapping[:padding])


def masked_scatter(key, value, key_cache, value_cache, slot_mapping):
    """Scatter tiles of tokens in their own order."""
    _scatter(key, key_cache, slot_mapping)
    _scatter(value, value_cache, slot_mapping)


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


FAULTY = [padding_slot_wraps, block_stride_assumed, head_lanes_unmasked, tile_padding_written]
CORRECT = [masked_scatter, sorted_words]
