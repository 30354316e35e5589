from typing import Any

import numpy as np

from conformance import Draw, Host, In, InOut, Out, Size, bool_, int32, int64, op

from .._decode_loop import INT32_MAX, lengths, mix
from .._fastdeploy import implementations


def inputs(draw: Draw) -> dict[str, Any]:
    B, R = draw.sizes("B", "R")
    stopped, blocked = draw["stop_flags"].flags(), draw["is_block_step"].flags()
    prompt = lengths(draw["seq_lens_encoder"])
    finished, limit = int((stopped & ~blocked)[:R].sum()) + B - R, draw["stop_nums"]
    return {
        "stop_flags": stopped,
        "seq_lens_encoder": prompt,
        "seq_lens_decoder": lengths(draw["seq_lens_decoder"], INT32_MAX - np.maximum(prompt, 1)),
        "stop_nums": mix(limit, 0.9, limit.threshold_for(finished, INT32_MAX), limit.integers(-(2**31), INT32_MAX)),
        "is_block_step": blocked,
    }


@op(
    sizes={"B": Size(1, 1024), "R": Size(1, "B")},
    tags=["columns"],
    inputs=inputs,
    production=[{"B": 256, "R": 123, "L": 8192}],
    implementations=implementations("update_inputs", revision="8f521c483726", takes_cpu_tensors=False),
)
def update_inputs(
    stop_flags: In[bool_, "B"],
    not_need_stop: Out[bool_, 1, Host],
    seq_lens_this_time: Out[int32, "R"],
    seq_lens_encoder: InOut[int32, "B"],
    seq_lens_decoder: InOut[int32, "B"],
    input_ids: InOut[int64, "B", "L"],
    stop_nums: In[int64, 1],
    next_tokens: In[int64, "B"],
    is_block_step: In[bool_, "B"],
) -> None:
    """Prepare the next ordinary decode step, and say whether generation goes on."""
    used = len(seq_lens_this_time)
    stopped, decoded = stop_flags[:used], seq_lens_decoder[:used]
    advanced = np.where(decoded == 0, seq_lens_encoder[:used], decoded + 1)
    seq_lens_decoder[:used] = np.where(stopped, 0, advanced)
    seq_lens_this_time[:] = ~stopped
    seq_lens_encoder[:used] = 0
    input_ids[:used, 0] = next_tokens[:used]
    finished = np.count_nonzero(stopped & ~is_block_step[:used]) + len(stop_flags) - used
    not_need_stop[0] = finished < stop_nums[0]
