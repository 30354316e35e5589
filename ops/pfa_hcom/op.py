import math
from typing import Any

import numpy as np

from conformance import Agreed, Draw, Implementation, In, PerRank, Returned, Size, bool_, float16, float32, graph

from .. import _attention
from ..add_rms_norm.op import add_rms_norm
from ..all_reduce.op import all_reduce
from ..batch_matmul.op import batch_matmul
from ..prompt_flash_attention.op import prompt_flash_attention

HEADS = 8


def inputs(draw: Draw) -> dict[str, Any]:
    S, E = draw.sizes("S", "E")
    along = np.arange(S)[:, None] / S
    query, key = _attention.query_and_key(draw, ("query", "key"), E // HEADS, 1.0, along, "float16")
    quantized = draw.has("quantized")
    # Epsilon matters only where the sum that is normalised is about as small as its square root.
    size = 2.0**-10 if draw.family == "tiny" else 1.0
    return {
        "query": query,
        "key": key,
        "value": draw["value"].floats("same-signed" if draw.family == "same-signed" else "ordinary"),
        "atten_mask": _attention.mask(draw, "atten_mask"),
        "quant_scale2": draw["quant_scale2"].choice([7.5, 20, 45, 150]) if quantized else None,
        "quant_offset2": draw["quant_offset2"].uniform(-20, 20) if quantized else None,
        "mm_x2": draw["mm_x2"].normal(0, size / math.sqrt(E)),
        "arn_x1": draw["arn_x1"].normal(0, size),
        "arn_gamma": draw["arn_gamma"].normal(),
    }


@graph(
    sizes={
        "B": Size(typical=(2, 1, 3), stretch=70),
        "S": Size(typical=(3, 5, 9), stretch=300),
        "E": Size(HEADS, multiple_of=HEADS, typical=(16, 24, 32), stretch=520),
    },
    work="B * (8 * S * (S + E) + E * E)",
    tags=["quantized"],
    inputs=inputs,
    production=[{"B": 2, "S": 128, "E": 512, "tags": tags} for tags in ([], ["quantized"])],
    implementations=[Implementation("stages", targets=["numpy", "torch", "paddle:cpu", "paddle:gpu", "paddle:xpu"])],
)
def pfa_hcom(
    query: In[float32, "B", "S", "E", PerRank],
    key: In[float32, "B", "S", "E", PerRank],
    value: In[float32, "B", "S", "E", PerRank],
    atten_mask: In[float32, "B", "S", "S"],
    quant_scale2: In[float32, 1] | None,
    quant_offset2: In[float32, 1] | None,
    mm_x2: In[float32, "B", "E", "E", PerRank],
    arn_x1: In[float32, "B", "S", "E"],
    arn_gamma: In[float32, "E"],
) -> tuple[
    Returned[float32, "mm", "B", "S", "E"],
    Returned[float32, "reduced", "B", "S", "E", Agreed],
    Returned[float32, "y", "B", "S", "E", Agreed],
]:
    """One tensor-parallel attention block: attention, a projection, a sum over the ranks and a norm."""
    q, k, v = (x.astype(float16) for x in (query, key, value))
    attention = prompt_flash_attention(
        q, k, v, atten_mask.astype(bool_), quant_scale2, quant_offset2, HEADS, HEADS, 1.0
    )
    if quant_scale2 is not None:
        attention = attention.astype(float16)
    mm = batch_matmul(attention, mm_x2.astype(float16))
    reduced = all_reduce(mm, "sum")
    y, _, _ = add_rms_norm(arn_x1.astype(float16), reduced, arn_gamma.astype(float16))
    return mm.astype(float32), reduced.astype(float32), y.astype(float32)
