"""Faulty `reshape_and_cache` kernels, all model-written. Each has one fault."""

from ..torch_helpers import Pointer, indices, next_power_of_2, store, tiles
from .shared import scatter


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
    scatter(key, key_cache, slot_mapping, skip=False)
    scatter(value, value_cache, slot_mapping, skip=False)


def block_stride_assumed(key, value, key_cache, value_cache, slot_mapping):
    """The block stride is taken to be BS * H * D, which is wrong for interleaved caches: ROCm/aiter#3492."""
    for source, cache in ((key, key_cache), (value, value_cache)):
        if cache.is_contiguous() or not cache[:1].is_contiguous():
            scatter(source, cache, slot_mapping)
        else:
            _scatter_raw(source, cache, slot_mapping, (cache[0].numel(), *cache.stride()[1:]))


def head_lanes_unmasked(key, value, key_cache, value_cache, slot_mapping):
    """Lanes that pad D to a power of two are unmasked, and spill into the next slot: XPU-Forces/mojo_opset#266."""
    T, H, D = key.shape
    extra = next_power_of_2(D) - D if D else 0
    for source, cache in ((key, key_cache), (value, value_cache)):
        beyond = Pointer(source, shape=(T, H, extra), offset=source.storage_offset() + D * source.stride(2))
        _scatter_raw(beyond, cache, slot_mapping, cache.stride(), first_column=D)
        scatter(source, cache, slot_mapping)


def tile_padding_written(key, value, key_cache, value_cache, slot_mapping):
    """Above 32 tokens, the zero rows that pad T to a multiple of 32 land on real ones: tenstorrent/tt-metal#52671."""
    T, H, D = key.shape
    padding = -T % 32 if T > 32 else 0
    for source, cache in ((key, key_cache), (value, value_cache)):
        scatter(source, cache, slot_mapping)
        scatter(source.new_zeros(()).expand(padding, H, D), cache, slot_mapping[:padding])
