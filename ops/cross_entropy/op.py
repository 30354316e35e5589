from typing import Any

import numpy as np

from conformance import Draw, Implementation, In, Returned, bfloat16, float16, float32, int64, op

F = float16 | bfloat16 | float32
IGNORED = -100


def inputs(draw: Draw) -> dict[str, Any]:
    (V,) = draw.sizes("V")
    logits, labels = draw["logits"].floats(), draw["labels"].integers(0, V - 1)
    if draw.has("masked"):
        logits[draw["logits"].flags() & (np.arange(V) != labels[:, None])] = -np.inf
    return {"logits": logits, "labels": np.where(draw["labels"].flags(0.2), IGNORED, labels)}


@op(
    inputs=inputs,
    tags=["masked"],
    gradients=["logits"],
    production=[{"T": 4, "V": 103_424}],
    implementations=[
        Implementation("reference"),
        Implementation("torch", "with_torch.py:cross_entropy", targets=["torch"]),
    ],
)
def cross_entropy(logits: In[F, "T", "V"], labels: In[int64, "T"]) -> Returned[float32, "loss", "T"]:
    """The loss of each row, which is 0 where the label is -100. Any logit but the label's may be minus infinity."""
    # equivalent[through-int32]: no vocabulary has 2^31 tokens
    counts = labels != IGNORED
    shifted = logits[counts] - logits[counts].max(axis=-1, keepdims=True)
    loss = np.zeros(len(labels), logits.dtype)
    loss[counts] = np.log(np.exp(shifted).sum(axis=-1)) - shifted[np.arange(len(shifted)), labels[counts]]
    return loss
