"""A model-written declaration of `index_add_rows`. The op's docstring is its contract.

All `F` tensors share one dtype, and every size is at least 1. Arguments are left unchanged unless the op says so.
"""

import numpy as np

from conformance import In, InOut, bfloat16, float16, float32, int64, op

F = float16 | bfloat16 | float32


def index_add_rows_inputs(draw):
    (R,) = draw.sizes("R")
    return {"index": draw["index"].integers(0, R - 1)}


@op(inputs=index_add_rows_inputs)
def index_add_rows(acc: InOut[float32, "R", "H"], index: In[int64, "T"], src: In[F, "T", "H"]) -> None:
    """Add `src[t]` to `acc[index[t]]` in place for every `t`, accumulating in float32, in any order.

    An index is in [0, R) and may repeat: every occurrence adds. Rows that no index names are kept bit for bit.
    """
    np.add.at(acc, index, src)
