"""A model-written declaration of `topk_softmax_ids`. The op's docstring is its contract.

Tensors are contiguous, and float inputs are finite unless the op says otherwise. Arithmetic is in float32 or better,
and is rounded to the output's dtype when it is stored.
"""

import numpy as np

from conformance import In, Returned, Scalar, Size, TopK, bfloat16, float16, float32, int32, op

F = float16 | bfloat16 | float32


@op(sizes={"E": Size(1), "K": Size(1, "E")}, compare={"ids": TopK(lambda gating: gating)})
def topk_softmax_ids(gating: In[F, "T", "E"], k: Scalar[int, "K"]) -> Returned[int32, "ids", "T", "K"]:
    """Return, for each token, the k experts with the largest softmax(gating[t]), where 1 <= k <= E.

    The ranking is that of the exact softmax, and so that of the logits, even where probabilities would underflow. The
    ids of a row are distinct and lie in [0, E). Their order is free, and so is the choice among tied experts.
    """
    return np.argsort(-gating, axis=1, kind="stable")[:, :k]
