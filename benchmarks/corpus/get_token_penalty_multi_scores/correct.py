"""Correct `get_token_penalty_multi_scores` kernels, all model-written."""

from functools import partial

from .shared import with_fault

counts_from_a_histogram = partial(with_fault, fault=None)
