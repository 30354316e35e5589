from typing import Any

import numpy as np

from conformance import Draw, Implementation, In, Returned, Sampled, Scalar, float32, int64, op


def inputs(draw: Draw) -> dict[str, Any]:
    values = draw["probs"].floats().astype(np.float64)
    weights = values * values + (values == 0).all(axis=-1, keepdims=True)
    top_p = np.where(draw["top_p"].flags(0.3), draw["top_p"].choice([1, 0.5, 1e-6]), 1 - draw["top_p"].uniform(0, 0.9))
    return {"probs": weights / weights.cumsum(axis=-1)[:, -1:], "top_p": top_p}


def nucleus(probs: float32, top_p: float32) -> Any:
    order = np.argsort(-probs, axis=-1)
    ranked = np.take_along_axis(probs, order, axis=-1)
    # equivalent[ranked.cumsum(axis=-1) - ranked <= top_p[:, None]]: a sum that reaches top_p may go either way
    is_inside = ranked.cumsum(axis=-1) - ranked < top_p[:, None]
    return probs * np.take_along_axis(is_inside, order.argsort(axis=-1), axis=-1)


@op(
    inputs=inputs,
    compare={"ids": Sampled(nucleus, seed="seed")},
    production=[{"B": 8, "V": 103_424}],
    implementations=[
        Implementation("reference"),
        Implementation("torch", "with_torch.py:top_p_sampling", targets=["torch"]),
    ],
)
def top_p_sampling(
    probs: In[float32, "B", "V"], top_p: In[float32, "B"], seed: Scalar[int, 0, 2**31 - 1]
) -> Returned[int64, "ids", "B"]:
    """Draw a token from the shortest run of the likeliest ones whose sum reaches `top_p`."""
    races = nucleus(probs, top_p) / np.random.default_rng(seed).exponential(size=probs.shape)
    return np.asarray(races.argmax(axis=-1))
