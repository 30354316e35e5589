"""A model-written declaration of `scaled_masked_softmax`. The op's docstring is its contract.

All `F` tensors share one dtype, and every size is at least 1. Arguments are left unchanged unless the op says so.
"""

import numpy as np

from conformance import In, Returned, bfloat16, bool_, float16, float32, int64, op

from ..numpy_helpers import softmax

F = float16 | bfloat16 | float32


def scaled_masked_softmax_inputs(draw):
    R, N = draw.sizes("R", "N")
    mask = draw["mask"].flags(0.5)
    mask[np.arange(R), draw["unmasked"].shaped(R, dtype=int64).integers(0, N - 1)] = False
    return {"mask": mask}


@op(inputs=scaled_masked_softmax_inputs)
def scaled_masked_softmax(x: In[F, "R", "N"], mask: In[bool_, "R", "N"], scale: float) -> Returned[F, "y", "R", "N"]:
    """Return the softmax of `x * scale` over the unmasked positions of each row.

    True in `mask` means masked: that position takes no part, and its result is 0. Every row has an unmasked position.
    `scale` is positive.
    """
    return softmax(np.where(mask, -np.inf, x * scale))
