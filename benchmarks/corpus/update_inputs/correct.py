"""Correct `update_inputs` kernels, all model-written."""

from functools import partial

from .shared import with_fault

all_slots_at_once = partial(with_fault, fault=None)
