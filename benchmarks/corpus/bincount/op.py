"""A model-written declaration of `bincount`. The op's docstring is its contract.

All `F` tensors share one dtype, and every size is at least 1. Arguments are left unchanged unless the op says so.
"""

import numpy as np

from conformance import In, Returned, Scalar, int32, op


def bincount_inputs(draw):
    (E,) = draw.sizes("E")
    return {"expert_ids": draw["expert_ids"].integers(-1, E - 1)}


@op(inputs=bincount_inputs)
def bincount(expert_ids: In[int32, "T"], num_experts: Scalar[int, "E"]) -> Returned[int32, "counts", "E"]:
    """Return `counts[e]`, the number of ids equal to `e`. An id is in [0, num_experts), or is -1 and is skipped."""
    return np.bincount(expert_ids[expert_ids != -1], minlength=num_experts).astype(np.int32)
