"""Faulty `get_token_penalty_multi_scores` kernels, all model-written. Each has one fault."""

from functools import partial

from .shared import with_fault

history_narrowed_before_range_check = partial(with_fault, fault="history_narrowed_before_range_check")
counts_accumulated_in_float16 = partial(with_fault, fault="counts_accumulated_in_float16")
minimum_length_overrides_the_ban = partial(with_fault, fault="minimum_length_overrides_the_ban")
