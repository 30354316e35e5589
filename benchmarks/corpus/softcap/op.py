"""A model-written declaration of `softcap`. The op's docstring is its contract.

All `F` tensors share one dtype, and every size is at least 1. Arguments are left unchanged unless the op says so.
"""

import numpy as np

from conformance import InOut, Scalar, bfloat16, float16, float32, op

F = float16 | bfloat16 | float32


@op
def softcap(x: InOut[F, "T", "V"], cap: Scalar[float, 1.0, 100.0]) -> None:
    """Replace every element of `x` with `cap * tanh(x / cap)`, in place."""
    x[...] = cap * np.tanh(x / cap)
