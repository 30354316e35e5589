"""Faulty `prompt_flash_attention` kernels, all model-written. Each has one fault."""

from functools import partial

from .shared import with_fault

full_tile_skipped_when_corners_are_masked = partial(with_fault, fault="full_tile_skipped_when_corners_are_masked")
mask_subtracts_10000 = partial(with_fault, fault="mask_subtracts_10000")
quantiser_wraps_at_16_bits_before_saturating = partial(with_fault, fault="quantiser_wraps_at_16_bits_before_saturating")
