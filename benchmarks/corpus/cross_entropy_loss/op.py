"""A model-written declaration of `cross_entropy_loss`. The op's docstring is its contract.

All `F` tensors share one dtype, and every size is at least 1. Arguments are left unchanged unless the op says so.
"""

import numpy as np

from conformance import In, Returned, bfloat16, bool_, float16, float32, int64, op

F = float16 | bfloat16 | float32


def cross_entropy_loss_inputs(draw):
    T, V = draw.sizes("T", "V")
    labels = draw["labels"].integers(0, V - 1)
    labels[draw["ignored"].shaped(T, dtype=bool_).flags(0.2)] = -100
    return {"labels": labels}


@op(inputs=cross_entropy_loss_inputs)
def cross_entropy_loss(logits: In[F, "T", "V"], labels: In[int64, "T"]) -> Returned[float32, "loss", "T"]:
    """Return `loss[t] = logsumexp(logits[t]) - logits[t, labels[t]]` in float32, with natural logarithms.

    A label is in [0, V) or is -100. A row with the label -100 is ignored, and its loss is 0.
    """
    ignored = labels == -100
    shifted = logits - logits.max(axis=1, keepdims=True)
    picked = shifted[np.arange(len(labels)), np.where(ignored, 0, labels)]
    return np.where(ignored, 0, np.log(np.exp(shifted).sum(axis=1)) - picked)
