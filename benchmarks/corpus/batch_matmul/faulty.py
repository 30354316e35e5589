"""Faulty `batch_matmul` kernels, all model-written. Each has one fault."""

from functools import partial

from .shared import with_fault

split_k_drops_the_remainder = partial(with_fault, fault="split_k_drops_the_remainder")
double_buffer_overwritten_early = partial(with_fault, fault="double_buffer_overwritten_early")
vector_tail_read_and_multiplied_by_zero = partial(with_fault, fault="vector_tail_read_and_multiplied_by_zero")
