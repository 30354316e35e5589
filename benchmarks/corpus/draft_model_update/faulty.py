"""Faulty `draft_model_update` kernels, all model-written. Each has one fault."""

from functools import partial

from .shared import with_fault

length_limit_checked_before_end_token = partial(with_fault, fault="length_limit_checked_before_end_token")
each_core_reports_only_its_last_slot = partial(with_fault, fault="each_core_reports_only_its_last_slot")
