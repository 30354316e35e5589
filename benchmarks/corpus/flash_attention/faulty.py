"""Faulty `flash_attention` kernels, all model-written. Each has one fault."""

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..attention import LOG2_E, flash, online
from .shared import Configurable, with_fault

half_precision_accumulator = partial(flash, method=partial(online, round_sum=True))
maximum_starts_at_minus_50000 = partial(flash, method=partial(online, start=-5e4))


def all_zeros(q, k, v, sram_size, scale=1.0):
    return np.zeros(v.shape, v.dtype), np.zeros(len(q), np.float32), np.zeros(len(q), np.float32)


def _tf32(array):
    if array.dtype != np.float32:
        return array
    return ((array.view(np.uint32) + np.uint32(0x1000)) & np.uint32(0xFFFFE000)).view(np.float32)


def inputs_rounded_to_tf32(q, k, v, **rest):
    return flash(_tf32(q), _tf32(k), _tf32(v), **rest)


def m_left_in_base_two(**arguments):
    """`o` and `l` are right."""
    o, m, l = flash(**arguments)
    return o, m * LOG2_E, l


def statistics_through_input_dtype(**arguments):
    """`m` and `l` pass through a scratch buffer of the input dtype, whose range a score may exceed."""
    o, m, l = flash(**arguments)
    return o, m.astype(o.dtype).astype(np.float32), l.astype(o.dtype).astype(np.float32)


def ignores_strides(v, **rest):
    """Follows the strides of `q` and `k`, but takes `v` to be dense."""
    return flash(v=as_strided(v, strides=(v.shape[1] * v.itemsize, v.itemsize)), **rest)


def scales_q_in_place(q, k, v, sram_size, scale=1.0):
    q[...] = q.astype(np.float32) * np.float32(scale)
    return flash(q, k, v, sram_size)


def default_scale_from_head_size(q, k, v, sram_size, scale=None):
    return flash(q, k, v, sram_size, q.shape[1] ** -0.5 if scale is None else scale)


def unmasked_last_tile(q, k, v, sram_size, scale=1.0):
    """Pads the last tile with zeros, which then take part in the softmax."""
    padding = -len(k) % min(sram_size // (4 * q.shape[1]), len(k))
    k, v = (np.concatenate([array, np.zeros_like(array[:padding])]) for array in (k, v))
    return flash(q, k, v, sram_size, scale)


value_layout_assumed_from_query = partial(with_fault, fault="value_layout_assumed_from_query")
aligned_values_multiplied_in_tf32 = partial(with_fault, fault="aligned_values_multiplied_in_tf32")
last_tile_of_one_row_is_dropped = partial(with_fault, fault="last_tile_of_one_row_is_dropped")
maximum_taken_before_scaling = partial(with_fault, fault="maximum_taken_before_scaling")
zero_padding_enters_the_maximum = partial(with_fault, fault="zero_padding_enters_the_maximum")
small_rises_of_the_maximum_are_skipped = partial(with_fault, fault="small_rises_of_the_maximum_are_skipped")
rescales_only_256_value_columns = partial(with_fault, fault="rescales_only_256_value_columns")


class DepthPast256Ignored(Configurable):
    max_depth = 256


class ExponentClampedAtMinus12(Configurable):
    min_exponent = -12


class KeysCachedByAddress(Configurable):
    cache_keys = True


class LazyRescaleReturnsStaleMax(Configurable):
    rescale_margin = 2**-6


class LoopCoversOnly256Tiles(Configurable):
    max_tiles = 256


class MaxStartsAtFloat16Min(Configurable):
    first_max = -65504.0


class ScalePassedAsFloat16(Configurable):
    scale_type = np.float16


class TailPaddingEntersMax(Configurable):
    pad_max = True


class TileRowsPast256Skipped(Configurable):
    max_tile_rows = 256


class TransposedFloat32QueryScaledInPlace(Configurable):
    scale_in_place = True
