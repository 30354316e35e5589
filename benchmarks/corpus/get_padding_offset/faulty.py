"""Faulty `get_padding_offset` kernels, all model-written. Each has one fault."""

from functools import partial

from .shared import with_fault

scan_carries_only_the_previous_tile = partial(with_fault, fault="scan_carries_only_the_previous_tile")
cu_seqlens_share_one_buffer = partial(with_fault, fault="cu_seqlens_share_one_buffer")
