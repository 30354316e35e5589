"""Faulty `update_inputs` kernels, all model-written. Each has one fault."""

from functools import partial

from .shared import with_fault

bulk_store_overruns_to_16_bytes = partial(with_fault, fault="bulk_store_overruns_to_16_bytes")
block_flags_loaded_for_512_slots = partial(with_fault, fault="block_flags_loaded_for_512_slots")
