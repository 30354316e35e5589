"""Correct `draft_model_update` kernels, all model-written."""

from functools import partial

from .shared import with_fault

slot_by_slot = partial(with_fault, fault=None)
