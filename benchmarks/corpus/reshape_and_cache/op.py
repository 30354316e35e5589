"""A model-written declaration of `reshape_and_cache`. The op's docstring is its contract.

Tensors are contiguous, and float inputs are finite unless the op says otherwise. Arithmetic is in float32 or better,
and is rounded to the output's dtype when it is stored.
"""

import numpy as np

from conformance import In, InOut, bfloat16, float16, float32, int64, op

F = float16 | bfloat16 | float32


def cache_inputs(draw):
    T, NB, BS = draw.sizes("T", "NB", "BS")
    live = np.flatnonzero(draw["live"].shaped(T).flags(0.75))[: NB * BS]
    slots = np.full(T, -1, np.int64)
    slots[live] = draw["slot_mapping"].shaped(live.size).distinct(0, NB * BS - 1)
    return {"slot_mapping": slots}


@op(inputs=cache_inputs)
def reshape_and_cache(
    key: In[F, "T", "H", "D"],
    value: In[F, "T", "H", "D"],
    key_cache: InOut[F, "NB", "BS", "H", "D"],
    value_cache: InOut[F, "NB", "BS", "H", "D"],
    slot_mapping: In[int64, "T"],
) -> None:
    """Copy each token's key and value into a paged cache of NB blocks with BS slots each.

    With slot = slot_mapping[t], key[t] goes to key_cache[slot // BS, slot % BS], and value[t] to the same place in
    value_cache, bit for bit. A slot of -1 skips the token. The other slots are distinct and lie in [0, NB * BS).
    The rest of both caches is kept.
    """
    live = slot_mapping >= 0
    block, offset = np.divmod(slot_mapping[live], key_cache.shape[1])
    key_cache[block, offset] = key[live]
    value_cache[block, offset] = value[live]
