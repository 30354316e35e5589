"""Faulty `add_rms_norm` kernels, all model-written. Each has one fault."""

from functools import partial

from .shared import with_fault

squares_saturate_in_float16 = partial(with_fault, fault="squares_saturate_in_float16")
epsilon_is_a_floor = partial(with_fault, fault="epsilon_is_a_floor")
rstd_stored_for_one_grid_of_65535_rows = partial(with_fault, fault="rstd_stored_for_one_grid_of_65535_rows")
