"""Correct `get_padding_offset` kernels, all model-written."""

from functools import partial

from .shared import with_fault

prefix_sums = partial(with_fault, fault=None)
