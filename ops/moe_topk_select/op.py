from typing import Any

import numpy as np

from conformance import Follows, Implementation, In, Returned, Scalar, Size, TopK, bfloat16, float16, float32, int32, op

F = float16 | bfloat16 | float32


def scores(logits: F, bias: float32 | None) -> Any:
    terms = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return terms / terms.sum(axis=-1, keepdims=True) + (0 if bias is None else bias)


def weights_of(logits: F, ids: int32, renormalize: bool) -> Any:
    weights = np.take_along_axis(scores(logits, None), ids, axis=-1)
    # equivalent[weights.sum(axis=-1, keepdims=True) - 1e-20]: the sum is almost never near 1e-20
    # equivalent[weights.sum(axis=-1, keepdims=True) + 2e-20]: the sum is almost never near 1e-20
    return weights / (weights.sum(axis=-1, keepdims=True) + 1e-20) if renormalize else weights


@op(
    sizes={"T": Size(), "E": Size(), "K": Size(1, "E")},
    compare={"ids": TopK(scores), "weights": Follows("ids", weights_of)},
    production=[{"T": 512, "E": 256, "K": 8}],
    implementations=[
        Implementation("reference"),
        Implementation("torch", "with_torch.py:moe_topk_select", targets=["torch"]),
    ],
)
def moe_topk_select(
    logits: In[F, "T", "E"], bias: In[float32, "E"] | None, k: Scalar[int, "K"], renormalize: bool
) -> tuple[Returned[int32, "ids", "T", "K"], Returned[float32, "weights", "T", "K"]]:
    """Choose the `k` experts with the largest softmax plus bias, in any order, with their softmax as weights."""
    ids = np.argsort(-scores(logits, bias), axis=-1)[:, :k]
    return ids, weights_of(logits, ids, renormalize)
