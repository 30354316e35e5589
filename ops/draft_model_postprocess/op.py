from typing import Any

import numpy as np

from conformance import Draw, In, InOut, Size, bool_, int32, int64, op

from .._decode_loop import INT32_MAX, lengths, lookalikes, mix, some, within
from .._fastdeploy import device_kernels, implementations


def inputs(draw: Draw) -> dict[str, Any]:
    B, T = draw.sizes("B", "T")
    tokens, row = draw["base_model_draft_tokens"], draw["base_model_draft_tokens"].shaped(B, 1)
    drafted = mix(tokens, 0.2, lookalikes(tokens, -1), tokens.integers())
    missing = mix(row, 0.5, tokens.flags(), np.arange(T) >= within(row, 0, T))
    prompt = draw["base_model_seq_lens_encoder"]
    return {
        "base_model_draft_tokens": np.where(missing, -1, np.where(drafted == -1, -2, drafted)),
        "base_model_seq_lens_this_time": lengths(draw["base_model_seq_lens_this_time"]),
        "base_model_seq_lens_encoder": prompt.integers(1, INT32_MAX) * some(prompt),
        "base_model_stop_flags": some(draw["base_model_stop_flags"]),
    }


@op(
    sizes={"B": Size(1, 1024)},
    tags=["columns"],
    inputs=inputs,
    cases=[{"B": 12, "T": 66_000}],
    production=[{"B": 256, "T": 6}],
    implementations=[
        *implementations("draft_model_postprocess", revision="76eb06fe27ef", takes_cpu_tensors=False),
        *device_kernels("draft_model_postprocess"),
    ],
)
def draft_model_postprocess(
    base_model_draft_tokens: In[int64, "B", "T"],
    base_model_seq_lens_this_time: InOut[int32, "B"],
    base_model_seq_lens_encoder: In[int32, "B"],
    base_model_stop_flags: In[bool_, "B"],
) -> None:
    """Tell the base model how many draft tokens each request has."""
    decoding = base_model_seq_lens_encoder == 0
    base_model_seq_lens_this_time[decoding] = (base_model_draft_tokens[decoding] != -1).sum(axis=1)
    base_model_seq_lens_this_time[base_model_stop_flags] = 0
