from typing import Any

import numpy as np

from conformance import Draw, Host, Implementation, In, Limits, Out, Scalar, Size, bfloat16, float16, float32, int32, op

from .. import _attention
from .._torch_npu import ATLAS_A2_AND_A3

F = float16 | bfloat16 | float32


def inputs(draw: Draw) -> dict[str, Any]:
    D, NB, BS, longest = draw.sizes("D", "NB", "BS", "len")
    lengths = draw["context_lens"].lengths(1, longest, BS)
    table = draw["block_table"].block_table(lengths, BS, NB, stale_entries=draw.has("dirty-padding"))
    if draw.has("production"):
        scale = 0.38888
        query, keys, values = (draw[name].uniform(-1, 1) for name in ("query", "key_cache", "value_cache"))
    else:
        scale = _attention.softmax_scale(draw, D)
        along = draw["key_cache"].positions(table, lengths, NB, BS)[:, :, None, None]
        query, keys = _attention.query_and_key(draw, ("query", "key_cache"), D, scale, along, draw.params["dtype"])
        values = _attention.values(draw, "value_cache")
    if draw.has("dirty-padding"):
        draw["key_cache"].poison_unused(keys, table, lengths)
        draw["value_cache"].poison_unused(values, table, lengths)
    return {
        "query": query,
        "key_cache": keys,
        "value_cache": values,
        "block_table": table,
        "context_lens": lengths,
        "scale_value": scale,
    }


@op(
    sizes={
        "T": Size(typical=(2, 3, 4, 5, 1)),
        "KH": Size(typical=(2, 3, 1), stretch=300),
        "G": Size(typical=(2, 3, 1, 4), stretch=300),
        "D": Size(typical=(8, 16, 5, 12, 32)),
        "DV": Size(typical=(8, 16, 6, 12, 24)),
        "BS": Size(typical=(16, 16, 4, 8, 5, 32), stretch=2048),
        "len": Size(typical=(7, 17, 33, 40, 70, 130)),
        "spare": Size(0, 2, typical=(0, 1, 2)),
        "H": "KH * G",
        "MB": "ceil_div(len, BS) + spare",
        "NB": "T * ceil_div(len, BS) + spare",
    },
    work="T * H * (len * (D + DV) + 70)",
    tags=["dirty-padding"],
    inputs=inputs,
    # A running sum that is rounded after each block needs many blocks to show.
    cases=[
        {"dtype": dtype, "T": 1, "KH": 1, "D": 4, "DV": 40, "BS": 8, "len": 4207, "values": "same-signed"}
        for dtype in (float16, bfloat16)
    ],
    production=[{"T": 2, "KH": 16, "G": 2, "D": 288, "DV": 96, "BS": 128, "len": 1024, "spare": 0, "NB": 64}],
    implementations=[
        Implementation("reference"),
        Implementation(
            "torch_npu",
            "npu.py:paged_attention",
            targets=["torch:npu"],
            device=ATLAS_A2_AND_A3,
            limits=Limits(
                "torch_npu documents these bounds for the op's successor, _npu_paged_attention_v2",
                {
                    "dtype": [float16, bfloat16],
                    "BS": Size(16, 128, multiple_of=16),
                    "D": Size(1, 576),
                    "DV": Size(1, 576),
                },
            ),
        ),
        Implementation(
            "torch",
            "with_torch.py:paged_attention",
            targets=["torch"],
            modes=["eager", "compiled"],
            compile_options={"fullgraph": True},
        ),
        Implementation("opencl", "opencl.py:paged_attention", targets=["opencl"]),
    ],
)
def paged_attention(
    query: In[F, "T", "H", "D"],
    key_cache: In[F, "NB", "BS", "KH", "D"],
    value_cache: In[F, "NB", "BS", "KH", "DV"],
    block_table: In[int32, "T", "MB"],
    context_lens: In[int32, "T", Host],
    out: Out[F, "T", "H", "DV"],
    num_kv_heads: Scalar[int, "KH"],
    num_heads: Scalar[int, "H"],
    scale_value: float,
) -> None:
    """One new token per sequence attends to a paged KV cache."""
    positions = np.arange(context_lens.max())
    visible = positions < context_lens[:, None]
    # A position past the end reads the first one instead, so that no unused slot is touched.
    columns, slots = np.divmod(positions * visible, key_cache.shape[1])
    blocks = np.take_along_axis(block_table, columns, axis=1)
    keys, values = key_cache[blocks, slots], value_cache[blocks, slots]
    grouped = query.reshape(len(query), num_kv_heads, num_heads // num_kv_heads, -1)
    scores = np.where(visible[:, None, None], scale_value * (grouped @ keys.transpose(0, 2, 3, 1)), -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    out[...] = (weights @ values.transpose(0, 2, 1, 3) / weights.sum(axis=-1, keepdims=True)).reshape(out.shape)
