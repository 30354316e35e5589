"""Correct `speculate_set_stop_value_multi_seqs` kernels, all model-written."""

from functools import partial

from .shared import with_fault

all_cuts_at_once = partial(with_fault, fault=None)
