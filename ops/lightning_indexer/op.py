from typing import Any

import numpy as np
from numpy.typing import NDArray

from conformance import Draw, Implementation, In, Out, Scalar, Size, TopK, float16, int8, int32, op

Array = NDArray[Any]
CHUNK = 2048  # positions scored at a time, which keeps the longest case in the processor's cache
PRODUCTION_LENGTHS = ([65536, 971, 32869, 16383], [32767, 32656, 384, 2000, 65536, 971, 32869, 129090], [65536] * 4)


def inputs(draw: Draw) -> dict[str, Any]:
    S1, NB, BS, longest = draw.sizes("S1", "NB", "BS", "len")
    stated = draw.params.get("act_seq")
    lengths = np.roll(stated, draw.call) if stated else draw["act_seq"].lengths(S1, longest, BS)
    table = draw["block_table"].block_table(lengths, BS, NB)
    query, q_scale = draw["query"].quantized(draw["q_scale"])
    key, k_scale = draw["key"].quantized(draw["k_scale"])
    signs = draw.family if draw.family in ("same-signed", "tiny") else "ordinary"
    weights = draw["weights"].floats("same-signed" if draw.family in ("rising", "huge-negative") else signs)
    if draw.family in ("tied", "nearly-tied"):
        # Every position gets one of two keys.
        key = key[0, draw["key"].shaped(NB, BS, dtype=int).choice([0, -1])]
        k_scale = draw["k_scale"].floats("nearly-tied")
        if draw.family == "tied":
            k_scale[...] = 1
    elif draw.family == "rising":
        along = draw["k_scale"].positions(table, lengths, NB, BS)[:, :, None]
        # Queries from 64 to 127 and keys from 64 to 95 give similar positive products, so the scale sets the order.
        query, key = (query & 63) | 64, (key & 31) | 64
        k_scale = 0.25 + 4 * along * along * along
    elif draw.family == "huge":
        query, key = draw["query"].choice([-128, -128, 127]), draw["key"].choice([-128, -128, 127])
        k_scale = k_scale * 8192
    elif draw.family == "huge-negative":
        weights, k_scale = weights * -256, k_scale * 8192
    if draw.has("dirty-padding"):
        draw["key"].poison_unused(key, table, lengths)
        draw["k_scale"].poison_unused(k_scale, table, lengths)
    named = {"query": query, "q_scale": q_scale, "key": key, "k_scale": k_scale, "weights": weights}
    return {**named, "act_seq": lengths, "block_table": table}


def scores(
    query: Array, q_scale: Array, key: Array, k_scale: Array, weights: Array, act_seq: Array, block_table: Array
) -> tuple[Array, Array]:
    """Each token's score for each position, NaN where it cannot see, and the sum of the terms' magnitudes."""
    tokens = np.arange(len(query)).reshape(len(act_seq), -1)
    head_weights = (q_scale * weights).astype(np.float16).astype(np.float64)
    factors = np.stack([head_weights, np.abs(head_weights)], axis=1)
    totals = np.full((len(query), 2, act_seq.max()), np.nan)
    for rows, length, blocks in zip(tokens, act_seq, block_table, strict=True):
        for positions in np.split(np.arange(length), range(CHUNK, length, CHUNK)):
            columns, slots = np.divmod(positions, key.shape[1])
            dots = query[rows].astype(np.float32) @ key[blocks[columns], slots, 0].T.astype(np.float32)
            terms = (np.maximum(dots, 0) / 2048).astype(np.float16).astype(np.float64)
            totals[rows[:, None], :, positions] = (factors[rows] @ terms * k_scale[blocks[columns], slots, 0]).swapaxes(
                1, 2
            )
        for hidden, row in enumerate(rows[::-1]):
            totals[row, :, length - hidden :] = np.nan
    # equivalent[totals[:, 0]]: the magnitudes serve the comparison, and the reference does not use them
    return totals[:, 0], totals[:, 1]


@op(
    sizes={
        "B": Size(typical=(2, 3, 1), stretch=1100),
        "S1": Size(typical=(2, 3, 1, 4), stretch=300),
        "N1": Size(typical=(4, 8, 3, 16), stretch=300),
        # Up to here, float32 holds every dot product of int8 values exactly.
        "D": Size(typical=(16, 32, 7, 24), stretch=1024),
        "BS": Size(typical=(16, 16, 4, 8, 5, 32), stretch=2048),
        "K": Size(typical=(1, 3, 8, 16, 20, 40)),
        "len": Size("S1", typical=(9, 17, 33, 70, 130, 200)),
        "spare": Size(0, 2, typical=(0, 1, 2)),
        "MB": "ceil_div(len, BS) + spare",
        "NB": "B * ceil_div(len, BS) + spare",
    },
    work="B * S1 * (len * N1 * (1 + D // 32) + 300)",
    tags=["dirty-padding"],
    inputs=inputs,
    # A long selection must be a real one, and coarse arithmetic shows only where many scores crowd the cut.
    cases=[
        *({"K": K, "len": 3 * K, "N1": 16, "D": 64, "BS": 128} for K in (300, 1100, 2300)),
        {"B": 1, "K": 2048, "len": 70_007, "N1": 4, "D": 16, "BS": 128},
    ],
    production=[
        {"B": len(lengths), "S1": 2, "N1": 64, "D": 128, "BS": 128, "K": 2048, "len": max(lengths), "spare": 0}
        | {"NB": sum(-(-length // 128) for length in lengths), "act_seq": lengths}
        for lengths in PRODUCTION_LENGTHS
    ],
    compare={"topk_res": TopK(scores)},
    implementations=[
        Implementation("reference"),
        Implementation("torch", "with_torch.py:lightning_indexer", targets=["torch"]),
        Implementation("opencl", "opencl.py:lightning_indexer", targets=["opencl"]),
    ],
)
def lightning_indexer(
    query: In[int8, "B * S1", "N1", "D"],
    q_scale: In[float16, "B * S1", "N1"],
    key: In[int8, "NB", "BS", 1, "D"],
    k_scale: In[float16, "NB", "BS", 1],
    weights: In[float16, "B * S1", "N1"],
    act_seq: In[int32, "B"],
    block_table: In[int32, "B", "MB"],
    topk_res: Out[int32, "B * S1", 1, "K"],
    selected_count: Scalar[int, "K"],
) -> None:
    """Pick the best cached positions for each query token."""
    table = scores(query, q_scale, key, k_scale, weights, act_seq, block_table)[0]
    best = np.argsort(-table, axis=1, kind="stable")[:, :selected_count]
    topk_res[...] = -1
    topk_res[:, 0, : best.shape[1]] = np.where(np.isnan(np.take_along_axis(table, best, axis=1)), -1, best)
