"""Correct `flash_attention` kernels, all model-written."""

from functools import partial

from ..attention import base_two, double, flash, normalised_first, online, prescaled, sequential, split
from ..capture import Captured
from .shared import Configurable, with_fault

tiles_from_sram_size = partial(flash, method=online)
last_tile_first = partial(flash, method=partial(online, step=-1), tile=24)
exp2 = partial(flash, method=base_two, tile=64)
prescaled_query = partial(flash, method=prescaled)
rounded_normalised_probabilities = partial(flash, method=normalised_first)
rounded_unnormalised_probabilities = partial(flash, method=partial(online, round_p=True))
split_k_max_and_sum = partial(flash, method=split, tile=128)
split_k_log_sum_exp = partial(flash, method=partial(split, log_sum_exp=True))
split_k_rounded_parts = partial(flash, method=partial(split, round_parts=True))
in_order_sums = partial(flash, method=sequential)
float64_throughout = partial(flash, method=double)


class captured_and_refreshed(Captured):
    kernel = flash


float64_tiles = partial(with_fault, fault=None)
float64_prescaled_query = Configurable
