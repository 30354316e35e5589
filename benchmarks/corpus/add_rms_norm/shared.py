"""What the correct and the faulty `add_rms_norm` kernels are built from."""

import numpy as np

from ..numpy_helpers import wide


def with_fault(x1, x2, gamma, epsilon=1e-6, fault=None):
    dtype = x1.dtype
    x1, x2, gamma = wide(x1, x2, gamma)
    x = x1 + x2
    squares = x * x
    if fault == "squares_saturate_in_float16" and dtype == np.float16:
        squares = np.minimum(squares, 65504)
    mean = squares.mean(-1, keepdims=True)
    rstd = (np.maximum(mean, epsilon) if fault == "epsilon_is_a_floor" else mean + epsilon) ** -0.5
    y = x * rstd * gamma
    if fault == "rstd_stored_for_one_grid_of_65535_rows":
        rstd.flat[65535:] = 0
    return y.astype(dtype), rstd.astype(np.float32), x.astype(dtype)
