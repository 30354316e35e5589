"""Correct `paged_attention` kernels, all model-written."""

from functools import partial

from ..attention import base_two, double, normalised_first, online, paged, prescaled, sequential, split
from ..capture import Captured
from .shared import Configurable, with_fault

tiles_of_16 = partial(paged, tile=16)
last_tile_first = partial(paged, method=partial(online, step=-1), tile=48)
exp2 = partial(paged, method=base_two, tile=64)
prescaled_query = partial(paged, method=prescaled)
rounded_normalised_probabilities = partial(paged, method=normalised_first)
rounded_unnormalised_probabilities = partial(paged, method=partial(online, round_p=True), tile=64)
split_k_max_and_sum = partial(paged, method=split, tile=512)
split_k_log_sum_exp = partial(paged, method=partial(split, log_sum_exp=True), tile=32)
split_k_rounded_parts = partial(paged, method=partial(split, round_parts=True), tile=32)
in_order_sums = partial(paged, method=sequential)
float64_throughout = partial(paged, method=double)


class captured_and_refreshed(Captured):
    kernel = paged
    written = ("out",)


float64_flat_slots = partial(with_fault, fault=None)
float64_pages_and_slots = Configurable
