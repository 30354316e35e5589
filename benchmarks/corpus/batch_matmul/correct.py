"""Correct `batch_matmul` kernels, all model-written."""

from functools import partial

from .shared import with_fault

float64_throughout = partial(with_fault, fault=None)
