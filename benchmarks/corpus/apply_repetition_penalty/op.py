"""A model-written declaration of `apply_repetition_penalty`. The op's docstring is its contract.

Tensors are contiguous, and float inputs are finite unless the op says otherwise. Arithmetic is in float32 or better,
and is rounded to the output's dtype when it is stored.
"""

import numpy as np

from conformance import In, InOut, bfloat16, bool_, float16, float32, op

F = float16 | bfloat16 | float32


def penalty_inputs(draw):
    return {"penalties": draw["penalties"].uniform(0.5, 2)}


@op(inputs=penalty_inputs)
def apply_repetition_penalty(
    logits: InOut[F, "B", "V"],
    prompt_mask: In[bool_, "B", "V"],
    output_mask: In[bool_, "B", "V"],
    penalties: In[F, "B"],
) -> None:
    """Penalise, in place, the tokens that a sequence has seen.

    Where prompt_mask[b, v] or output_mask[b, v] is set, logits[b, v] is divided by penalties[b] if it is positive, and
    multiplied by it otherwise, once. The other logits are kept bit for bit. Penalties lie in [0.5, 2].
    """
    seen = prompt_mask | output_mask
    penalty = penalties[:, None]
    logits[seen] = np.where(logits > 0, logits / penalty, logits * penalty)[seen]
